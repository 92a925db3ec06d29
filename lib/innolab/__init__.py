"""The public API, which runbooks/api.md describes. Everything else in the package is private.

Names are imported on first use, so that the command line starts quickly and a replay loads no server code.
"""

import importlib
from typing import Any

_PUBLIC = {
    "errors": ["LabError"],
    "experiment.study": ["Study"],
    "experiment.parameters": ["Parameter"],
    "experiment.arms": ["grid"],
    "experiment.knobs": ["knobs"],
    "workloads.datasets": ["sbtest", "sql_data"],
    "workloads.tpcc": ["tpcc"],
    "workloads.catalog": ["workload_text"],
    "servers.live": ["sandbox"],
    "servers.sanitise": ["read_option_file"],
    "servers.existing": ["existing_server"],
    "servers.bolt": ["Bolt"],
    "probes.waits": ["mutex_waits", "WAIT_SETTINGS"],
    "probes.perf": ["cpu_profile"],
    "probes.kernel": ["context_switches", "system_calls", "host_costs"],
    "probes.disk": ["disk_capacity"],
    "probes.topology": ["cpu_sets"],
    "results.run": ["Run"],
    "results.folder": ["read_run"],
    "results.logs": ["import_logs", "gather_runs"],
    "analysis.intervals": ["Estimate", "mean", "ratio", "ratios", "t_interval"],
    "analysis.latency": ["percentile"],
    "analysis.stalls": ["rates", "stalls"],
    "analysis.usl": ["fit_usl"],
    "analysis.style": ["palette"],
    "analysis.plots": ["plot_curves", "plot_ratios", "plot_flame", "sketch"],
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'innolab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"innolab.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
