# For the distributed library.
channels:
  - conda-forge
dependencies:
  - openmpi=5
