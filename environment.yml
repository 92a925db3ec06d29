name: innolab
channels:
  - conda-forge
dependencies:
  - python=3.12
  - jupyterlab
  - pandas
  - numpy
  - seaborn
  - sqlalchemy
  - pymysql
  - papermill
  - mysql-server=8.4
  - c-compiler
  - charset-normalizer
  - cryptography
  - nbconvert
  - psutil
  - py-rattler
  - pyyaml
  - scipy
  - typer
  # the tuning session's search, and sweeps across hosts
  - optuna
  - distributed
  # ./lab test
  - hypothesis
  - mypy
  - pytest
  - pytest-xdist
  - ruff
  - pip
  - pip:
      - -e .
