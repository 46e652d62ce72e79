# OpenAI's client and its agent framework, which tests and examples call the chat endpoint with.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pip
  - pip:
      - openai==3.76.1
      - openai-agents==0.30.0
      - pytest==9.2.0
