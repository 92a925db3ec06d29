name: innolab
channels:
  - conda-forge
# Pinned to the minor versions that the tests pass on, so that a study runs alike from one install to the next.
dependencies:
  - python=3.12
  - jupyterlab=4.6
  - pandas=3.0
  - numpy=2.5
  - seaborn=0.13
  - sqlalchemy=2.1
  - pymysql=1.2
  - papermill=2.7
  - mysql-server=8.4
  - c-compiler=2.0
  - cryptography=50.0
  - ipykernel=7.4
  - lazy-loader=0.6
  - matplotlib-base=3.10
  - nbconvert=7.17
  - psutil=7.2
  - py-rattler=0.26
  - pyelftools=0.32
  - pyyaml=6.0
  - scipy=1.18
  - typer=0.27
  - xopen=2.1
  # the tuning session's search, and sweeps across hosts
  - optuna=4.8
  - distributed=2026.8
  # ./lab test
  - hypothesis=6.170
  - mypy=1.20
  - pytest=9.1
  - pytest-timeout=2.4
  - pytest-xdist=3.8
  - ruff=0.16
  - pip
  - pip:
      - chardet==7.8.*
      - iced-x86==1.21.*; platform_machine == "x86_64"
      - iced-x86==1.17.*; platform_machine != "x86_64"  # the last with a wheel for ARM, where it is only imported
      - import-linter==2.18.*
      - playwright==1.*
      - pycxxfilt==1.2.*
      - sqlglot==30.*
      - -e .
