"""This module saves a build and tells of it, wherever it is made."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from tensormill.api import Build
from tensormill.cli import display, summary
from tensormill.cli.compiling import Options
from tensormill.cli.options import check_output
from tensormill.errors import AccuracyError, Error, InputError, ReportedError
from tensormill.inputs import specs
from tensormill.inputs.precision_table import write_table
from tensormill.report import figures
from tensormill.report.markdown import write_summary


@dataclass(frozen=True)
class Delivery:
    bundle: str
    table: str | None
    report: str | None
    summary: str | None
    json: bool

    def check(self, options: Options) -> dict[str, str]:
        """Check the files to write, and return them by flag.

        A table may replace the one it started from.
        """
        every = {
            "-o": self.bundle,
            "--save-table": self.table,
            "--report": self.report,
            "--summary": self.summary,
        }
        paths = {flag: path for flag, path in every.items() if path is not None}
        read, table = [options.get(name) for name in specs.FILES], options.get("layer_precisions")
        for flag, path in paths.items():
            keeps_table = isinstance(table, Path) and flag != "--save-table"
            check_output(path, *read, table if keeps_table else None, flag=flag)
        for (first, one), (second, other) in combinations(paths.items(), 2):
            if Path(one).resolve() == Path(other).resolve():
                raise InputError(f"{first} and {second} are both {one!r}", "give each its own file")
        return paths

    def deliver(self, make: Callable[[], Build], name: str, verify: bool) -> None:
        try:
            build = make()
        except Error as error:
            self._fail(error, name, verify)
            raise
        build.save(self.bundle)
        if self.table:
            build.save_table(self.table)
        if self.report:
            build.save_report(self.report, name)
        if self.summary:
            write_summary(self.summary, name, build.report)
        summary.remarks(build.report, verify)
        if self.json:
            display.json(build.report)
        else:
            summary.show(build.report, self.bundle)
            summary.against_the_baseline(build.report)
        display.say(figures.checked(build.report), "bold", stderr=self.json)

    def _fail(self, error: Error, name: str, verify: bool) -> None:
        report: dict[str, Any] = error.report if isinstance(error, ReportedError) else {}
        if isinstance(error, AccuracyError):
            summary.remarks(report, verify)
            if self.table:
                write_table(self.table, report)
        if self.report:  # or an earlier build's would pass for this one's
            from tensormill.report.standalone import write_report

            write_report(self.report, name, report, str(error))
        if self.summary:
            write_summary(self.summary, name, report, str(error))
        if self.json and isinstance(error, ReportedError):
            display.json(report)
        elif isinstance(error, AccuracyError):
            summary.against_the_baseline(report)
        if report.get("bundle_bytes"):
            display.say(figures.checked(report), "bold", stderr=self.json)
