"""One record per op. Each file here lists ``RECORDS``; the generic tests run on all of them."""

import importlib
import pkgutil


def all_records():
    modules = [each.name for each in pkgutil.iter_modules(__path__) if each.name != "schema"]
    return [op for name in modules for op in importlib.import_module(f"records.{name}").RECORDS]
