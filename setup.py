"""The package layout. Kernels are compiled when a problem is solved, so the wheel is pure Python."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["symsoc", "symsoc.*"]), "symsoc.templates"],
    package_dir={"symsoc": "symsoc", "symsoc.templates": "templates"},
    package_data={"symsoc": ["py.typed"], "symsoc.templates": ["*/*.in"]},
)
