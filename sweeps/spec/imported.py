"""What the stored spec of an imported sweep records of its runs."""

from pydantic import Field, FiniteFloat

from depthsweep.sweeps.spec.parameter import Section

CANNOT_RUN = "the sweep was imported, so it has no code to run; write a spec to run more"


class Lengths(Section):
    """How far the shortest and the longest run got, by a column such as `epoch`."""

    column: str = Field(max_length=200)
    least: FiniteFloat
    most: FiniteFloat


class Imported(Section):
    """Set by `depthsweep import`. A spec that has it cannot be run."""

    source: str
    runs: dict[str, int]
    """How many there are in each state, without the copies and the repeats."""
    copies: int = 0
    """Exact duplicates of another run, which were left out."""
    repeats: int = 0
    """Further results of one configuration with one seed, which were averaged."""
    continued: int = 0
    """Rows that were left out since another row of the same run went further."""
    uneven_lengths: Lengths | None = None
    """Set if finished runs differ in length, and no parameter accounts for that."""
    has_seeds: bool = True
    together: list[list[str]] = Field(default_factory=list)
    """Sets of parameters that always changed as one, and so have one effect."""
    inseparable: dict[str, list[str]] = Field(default_factory=dict)
    """The parameters whose effect the runs cannot show, each with others that it moved with."""
    derived: list[str] = Field(default_factory=list)
    """In the export of a sweep, the values that follow from its parameters."""
    conditional: dict[str, str] = Field(default_factory=dict)
    """The parameters that only some runs have, each with the one that decides which."""
