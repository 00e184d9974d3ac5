import os

import pytest

from tests.harness.etcd import etcd  # noqa: F401


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    """CI has everything that the tests need, so a skip there would only hide a gap."""
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Tests may not skip in CI. {report.longrepr[2]}"
    return report
