channels:
  - conda-forge
dependencies:
  - root_base=6.40.*=cxx20* # For its cling. conda-forge's own cling package leaves variables uninitialised.
  - libedit=3.1
  - pexpect=4.9 # The tests type into a terminal,
  - pyte=0.8 # and read its screen.
