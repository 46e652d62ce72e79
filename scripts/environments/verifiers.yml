# For the example that trains on a verifiers environment. It needs an older openai than openai-agents allows.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pip
  - pip:
      - verifiers==0.4.0
