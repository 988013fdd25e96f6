"""Write files with the layout of MATLAB's `save -v7.3`."""

import h5py
import numpy as np

_MATLAB_CLASS_BY_DTYPE = {"float64": "double", "float32": "single"}


def save_v73(path, variables, **dataset_options):
    """Write `variables` by name. A dict becomes a struct, and `dataset_options` go to `create_dataset`."""
    with h5py.File(path, "w", userblock_size=512) as file:
        _write_group(file, variables, **dataset_options)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def _write_group(group, variables, **dataset_options):
    for name, value in variables.items():
        if isinstance(value, dict):
            node = group.create_group(name)
            _write_group(node, value, **dataset_options)
            matlab_class = "struct"
        else:
            array, matlab_class = _encode_value(value)
            node = group.create_dataset(name, data=array, **dataset_options)
        node.attrs["MATLAB_class"] = np.bytes_(matlab_class)


def _encode_value(value):
    """Return a string or an array as MATLAB stores it, with reversed axes, and its MATLAB class."""
    if isinstance(value, str):
        return np.frombuffer(value.encode("utf-16-le"), "u2").reshape(-1, 1), "char"
    array = np.atleast_2d(value).T.copy()
    component_dtype = array.real.dtype
    if np.iscomplexobj(array):
        array = array.view([("real", component_dtype), ("imag", component_dtype)])
    return array, _MATLAB_CLASS_BY_DTYPE.get(component_dtype.name, component_dtype.name)
