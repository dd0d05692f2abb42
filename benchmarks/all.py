"""Every speed benchmark, in one table. It takes tens of minutes, and needs an idle machine."""

from importlib import import_module

from timing import run_benchmarks

MODULE_NAMES = (
    "targets",
    "commands",
    "api",
    "daemon",
    "viewers",
    "formats",
    "calibration",
    "emitters",
    "lirecoful",
    "frames",
    "tables",
    "spreadsheets",
    "site_editor",
)

if __name__ == "__main__":
    run_benchmarks(*(import_module(name).generate_rows for name in MODULE_NAMES))
