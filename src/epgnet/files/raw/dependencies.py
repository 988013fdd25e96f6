"""The `h5py` and `ismrmrd` modules. If one is missing, the import error says how to install it."""

from epgnet._utils.optional import import_optional

h5py = import_optional("h5py", "ISMRMRD files need h5py", "pip install h5py ismrmrd")
ismrmrd = import_optional("ismrmrd", "ISMRMRD files need ismrmrd", "pip install ismrmrd")
