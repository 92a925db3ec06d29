"""Other people's curves, which the forecast is held against."""

import pandas as pd

from innolab import paths
from innolab.errors import LabError


def published(workload: str) -> pd.DataFrame:
    """Transactions a second by engine and threads. runbooks/forecast.md says where they come from."""
    curves = pd.read_csv(paths.articles("curves"))
    if workload not in (known := curves.workload.unique()):
        raise LabError(f"There is no published curve for {workload!r}. Choose from {', '.join(known)}.")
    return curves[curves.workload == workload].reset_index(drop=True)
