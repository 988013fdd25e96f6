"""Raw data: the readouts of a scan, from ISMRMRD and BART files.

`scan.read_raw` runs these steps in order:

1. `loading` reads the files into `Readouts`, through `bart` or `mrd`. `mrd` uses `acquisitions` for the HDF5
   records and `xml_header` for the header.
2. `trajectory` computes the k-space position of each point, with `trajectory_units`.
3. `sorting` and `counters` sort the readouts by slice, train and sample. `stack` does so for partitions.
4. `geometry` computes the position of the slices in the scanner.

`writing` writes an ISMRMRD file.
"""
