from .api import (
    audit as audit,
    blind as blind,
    catalogue as catalogue,
    check_method as check_method,
    check_metric as check_metric,
    explain as explain,
    export as export,
    generate_knowledge as generate_knowledge,
    inspect as inspect,
    load as load,
    new_method as new_method,
    new_metric as new_metric,
    pull_data as pull_data,
    run as run,
    run_experiment as run_experiment,
    run_paper as run_paper,
)
from .commands.housekeeping import ResultsFolder as ResultsFolder
from .commands.results import compare as compare, plot as plot, report as report, table as table
from .commands.sweep import Sweep as Sweep, sweep as sweep
from .core.errors import (
    BiasBenchError as BiasBenchError,
    DataUnavailable as DataUnavailable,
    InputError as InputError,
    NotApplicable as NotApplicable,
)
from .core.fit_report import FitReport as FitReport
from .core.options import Options as Options
from .core.score import Score as Score, ScoreSpec as ScoreSpec
from .leaderboard.render.comparisons import Comparisons as Comparisons
from .leaderboard.render.results import Results as Results
from .metrics.shared.metric import Metric as Metric, TextMetric as TextMetric
from .models.interfaces.method import Method as Method, TaskMethod as TaskMethod
from .models.interfaces.prompt_method import PromptMethod as PromptMethod
from .suites.suite import Suite as Suite
