# postBuild adds jitviz and the rest of what it needs.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - numpy
  - jupyterlab
  - pip
