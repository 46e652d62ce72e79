# The tasks and graders of the learning experiments.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pycosat
  - pip
  - pip:
      - reasoning-gym==0.1.25
