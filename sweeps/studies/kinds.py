"""The only switch between the kinds of study."""

from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.spec.model import AutoSeeds, Spec, spec_of
from depthsweep.sweeps.studies.confirm import ConfirmStudy
from depthsweep.sweeps.studies.imported.study import ImportedStudy
from depthsweep.sweeps.studies.pbt.study import PbtStudy
from depthsweep.sweeps.studies.race.study import RaceStudy
from depthsweep.sweeps.studies.study import Study
from depthsweep.sweeps.studies.variants.study import VariantsStudy
from depthsweep.sweeps.studies.versus.study import VersusStudy
from depthsweep.sweeps.studies.views import StudyView


def study_for(spec: Spec) -> Study:
    if spec.imported:
        return ImportedStudy(spec, spec.imported)
    if spec.method == "pbt" or spec.pbt:
        return PbtStudy(spec)
    if spec.variants:
        return VariantsStudy(spec)
    if spec.versus:
        return VersusStudy(spec)
    if isinstance(spec.seeds, AutoSeeds):
        return RaceStudy(spec)
    return ConfirmStudy(spec) if spec.confirm else Study(spec)


def all_views(kind: type[Study] = Study) -> dict[str, StudyView]:
    """The views of every kind of study, which the imports above have made known."""
    found = dict(kind.views)
    for subclass in kind.__subclasses__():
        found |= all_views(subclass)
    return found


def study_of(sweep: Sweep) -> Study:
    return study_for(spec_of(sweep))
