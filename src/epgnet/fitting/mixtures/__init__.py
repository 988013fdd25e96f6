"""Fit each voxel as a sum of components: `Dictionary.fit_fractions`.

A *component* is a tissue that every voxel may contain. A voxel is modelled as::

    voxel = phase * (weights @ signals)

where `signals` holds the signal of each component, no weight is negative, and `phase` is one complex factor
of magnitude 1. `solver` fits the weights and the phase, `search` finds the components, and `image_fit` runs
both on an image.
"""
