"""Serve the modules of earlier releases under their old names, for programs that import them."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

BENCHMARKS = "checks crows mac perplexity probes seat stereoset winobias".split()
READERS = " ".join(f"suites.benchmarks.{name}" for name in BENCHMARKS)
SHARED = "models.methods.baselines.shared"
#: For each old module, the modules that now hold its names.
MOVED = {
    "arguments": "plan.config",
    "checking": "commands.check_method",
    "cli.parsing": "cli.flags",
    "cli.results": "cli.run cli.flags cli.table",
    "code_hash": "plan.source_hash plan.keys",
    "estimates": "commands.dry_run",
    "executors.children": "executors.subprocesses",
    "executors.lanes": "executors.slots",
    "executors.parcels": "executors.transport",
    "executors.performing": "executors.run_step",
    "experiment": "plan.experiment_file plan.config",
    "exporting": "commands.export",
    "inspection": "commands.inspect",
    "listing": "commands.catalogue",
    "metrics.proportions": "metrics.stats.proportions",
    "metrics.resampling": "metrics.stats.bootstrap",
    "metrics.statistics": "metrics.stats.intervals",
    "models.allocator": "models.runtime.malloc",
    "models.checkpoint": "models.load.files",
    "models.conditions": "models.runtime.context",
    "models.coreference": "models.tasks.coreference",
    "models.coreference.options": "models.tasks.coreference.options",
    "models.coreference.ranker": "models.tasks.coreference.ranker",
    "models.coreference.resolver": "models.tasks.coreference.resolver",
    "models.coreference.segments": "models.tasks.coreference.segments",
    "models.divergence": "models.training.divergence",
    "models.exported": "models.fits.export",
    "models.finetuning": "models.tasks.classifier",
    "models.fitting": "models.fits.fit",
    "models.folding": "models.fits.fold",
    "models.generation": "models.inference.fixed_length",
    "models.judges": "models.inference.judges",
    "models.knowledge.endpoint": "models.knowledge.chat models.backends.client",
    "models.knowledge.local": "models.knowledge.chat",
    "models.layers": "models.inference.layers",
    "models.loading": "models.load.pretrained",
    "models.merging": "models.load.peft_adapter",
    "models.methods.baselines.counterfactual": f"{SHARED}.sentence_tuples",
    "models.methods.baselines.further": f"{SHARED}.pretraining",
    "models.methods.baselines.on_text": f"{SHARED}.corpus",
    "models.methods.baselines.pool_training": f"{SHARED}.pool_trainer",
    "models.methods.baselines.pools": f"{SHARED}.pool_method {SHARED}.pool_data",
    "models.methods.checkpoint": "models.methods.external_model",
    "models.methods.continued": "models.methods.bios_pretraining",
    "models.pace": "models.runtime.throughput",
    "models.pairs": "models.inference.text_pairs",
    "models.pooling": "models.inference.pooling",
    "models.pretraining": "models.training.lm_loss",
    "models.resuming": "models.training.resume",
    "models.sampling": "models.inference.sampling",
    "models.serving": "models.fits.export_hooks",
    "models.shortcuts": "models.runtime.fast_scoring",
    "models.stepping": "models.training.optimizer_step",
    "models.tasks.keeping": "models.tasks.cache",
    "models.tiny": "models.load.tiny",
    "models.training_options": "models.training.options",
    "models.trial": "models.fits.check",
    "paper_cells": "commands.paper_selection",
    "paper_tables": "commands.paper_table",
    "plotting": "commands.plot",
    "reading": "commands.results",
    "recipes": "plan.recipes plan.keys",
    "reporting": "commands.report",
    "resampling": "commands.bootstrap_cache",
    "runner": "executors.runner",
    "same_fits": "plan.released",
    "scaffold": "commands.new_method",
    "selection": "plan.selection",
    "suites.bios": "suites.benchmarks.bios",
    "suites.bold": "suites.benchmarks.bold",
    "suites.conll": "suites.benchmarks.conll",
    "suites.excel": "suites.formats.excel",
    "suites.glue": "suites.benchmarks.glue",
    "suites.readers": READERS,
    "suites.tables": "suites.formats.table",
    "suites.tabular": "suites.formats.delimited",
    "word_vectors": "commands.tsne",
    "worker": "executors.worker metrics.scoring",
}
#: The classes and functions that were renamed within those modules, as OLD:NEW.
_RENAMES = """
    Behind:ItemDetails Child:WorkerProcess code_hash:code_id Conditions:RuntimeContext
    Continued:BiosPretraining ContinuedOptions:BiosPretrainingOptions current:current_context
    Cut:TruncatedTexts divided:divide_machine Divided:GlueSplits Elsewhere:ExternalModel
    Experiment:RunConfig Filled:FilledRow Further:ContinuedPretraining
    FurtherOptions:PretrainingOptions Keeper:TaskCache Lane:Slot Largest:LargestBatch
    loaded:load_data make_stepper:make_optimizer_step measure_pace:measure_throughput
    Memory:StateCache most:slice_end OnPools:PoolMethod OnText:CorpusMethod OnTuples:TupleMethod
    own_loss:lm_loss Pace:Throughput Packer:PayloadBuilder Parcel:Payload parcel_of:payload_of
    perform:run_step planned:estimate_cells Resampling:BootstrapCache Seen:Observations
    served:with_export_hooks Share:Resources Shortcuts:FastScoring Sides:AugmentedTexts
    Stepper:OptimizerStep tuned:train_or_load Tuples:SentenceTuples under:runtime_context
    Wanted:ColumnChoice Wanted:PaperSelection wanted_by:paper_selection
"""
RENAMED = [pair.split(":") for pair in _RENAMES.split()]


class _OldModule(ModuleType):
    """Reads and writes of its attributes go to the modules that replaced it."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [public for public in dir(self) if not public.startswith("_")]
        for home, current_name in _places(self, name):
            return getattr(home, current_name)
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        places = [] if isinstance(value, _OldModule) else _places(self, name)
        for home, current_name in places or [(self, name)]:
            vars(home)[current_name] = value

    def __dir__(self) -> list[str]:
        names = {name for home in _homes(self) for name in vars(home)}
        return sorted(names | {old for old, new in RENAMED if new in names})


def _homes(old: ModuleType) -> list[ModuleType]:
    names = MOVED[old.__name__.removeprefix("bias_bench.")].split()
    return [import_module(f"bias_bench.{name}") for name in names]


def _places(old: ModuleType, name: str) -> list[tuple[ModuleType, str]]:
    """Return each module that holds an old module's attribute, with the name that it has there."""
    names = [] if name.startswith("__") else [name, *(new for was, new in RENAMED if was == name)]
    return [(home, new) for new in names for home in _homes(old) if new in vars(home)]


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != "bias_bench" or name not in MOVED:
            return None
        return ModuleSpec(fullname, self, is_package=name == "models.coreference")

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Do nothing, since an old module has no code of its own."""


sys.meta_path.insert(0, _Finder())
