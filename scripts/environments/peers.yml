# The Python libraries that tests and benchmarks compare Troupe with, and the checkers of that Python.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_mkl*
  - pip
  - pip:
      - accelerate==1.16.0
      - cloudpickle==3.1.3
      - datasets==5.2.0
      - huggingface_hub==2.8.0
      - ipykernel==7.4.0
      - math-verify==0.9.0
      - matplotlib==3.11.2
      - mypy==2.5.0
      - nbclient==0.11.0
      - peft==0.22.0
      - psutil==7.2.2
      - pytest==9.2.0
      - ruff==0.17.8
      - tensorboard==2.22.0
      - tokenizers==0.23.3
      - transformers==5.27.1
      - trl==1.20.0
      - wandb==0.32.0
