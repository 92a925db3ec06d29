"""Other people's figures for several versions, which a study's own are held against."""

import pandas as pd

from innolab import paths


def published_versions() -> pd.DataFrame:
    """Mark Callaghan's throughput on one connection. runbooks/versions.md says where it comes from."""
    return pd.read_csv(paths.articles("versions"))
