format: jb-book
root: book/index
parts:
  - caption: The paper's path
    numbered: 1
    chapters:
      - file: book/quickstart
      - file: book/theory
      - file: book/dataset
      - file: book/training
      - file: book/speed
      - file: book/fingerprinting
      - file: book/design
  - caption: A closer look (optional)
    numbered: 1
    chapters:
      - file: book/pulses
      - file: book/derivatives
      - file: book/accuracy
      - file: book/mr_stat
      - file: book/voxel
  - caption: Measured data (optional)
    numbered: 1
    chapters:
      - file: book/sequences
      - file: book/measured_kspace
      - file: book/cardiac
      - file: book/model
      - file: book/own_data
  - caption: Manual
    chapters:
      - file: book/simulation
      - file: book/gpu
      - file: book/surrogate
      - file: book/dictionaries
      - file: book/mixtures
      - file: book/reconstruction
      - file: book/direct_fit
      - file: book/raw
      - file: book/bounds
      - file: book/gradients
      - file: book/files
      - file: book/dicom
      - file: book/pulseq
      - file: book/command
      - file: book/paper
      - file: book/api
      - file: book/glossary
      - file: book/references
