import numpy as np
import pytest

from tests.trainers.data.samples import (
    CSV,
    FLAT,
    IMAGES,
    LABELS,
    NAMES,
    PIXELS,
    ROWS,
    assert_holds,
    libsvm,
    table,
)

HEADER = ["label", *PIXELS]
LAST = [[*row[1:], row[0]] for row in ROWS]
INDEXED = [[i, *row] for i, row in enumerate(ROWS)]
BY_NAME = sorted(range(26), key=HEADER.__getitem__)

SAME = {
    "clean": CSV,
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "aligned spaces": table([[f"{cell:>5}" for cell in row] for row in ROWS], " "),
    "space after comma": CSV.replace(",", ", "),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last newline": CSV.strip(),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "quoted": table([[f'"{cell}"' for cell in row] for row in [HEADER, *ROWS]]),
    "title": "My digits, 2024\n\n" + CSV,
    "padded title": "My digits" + "," * 25 + "\n" + "," * 25 + "\n" + CSV + ",,,\n\n",
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "commented header": "# made by savetxt\n# " + CSV + "# the end\n",
    "trailing separator": CSV.replace("\n", ",\n"),
    "starts in column B": table([["", *row] for row in [HEADER, *ROWS]]),
    "empty named column": table([[*HEADER, "notes"], *[[*row, ""] for row in ROWS]]),
    "no header": table(ROWS),
    "no header, label last": table(LAST),
    "label last": table([[*PIXELS, "Class"], *LAST]),
    "label of any name": table([[*PIXELS, "species"], *LAST]),
    "label in the middle": table([[*r[1:9], r[0], *r[9:]] for r in [HEADER, *ROWS]]),
    "columns sorted by name": table([[row[i] for i in BY_NAME] for row in [HEADER, *ROWS]]),
    "id column": table([["ID", *HEADER], *INDEXED]),
    "index without header": table(INDEXED),
    "pandas": table([["", *range(25), "label"], *[[i, *row] for i, row in enumerate(LAST)]]),
    "pandas without names": table([range(26), *ROWS]),
    "R's row names": table([HEADER, *INDEXED]),
    "joined files": table([HEADER, *ROWS[:9], HEADER, *ROWS[9:]]),
    "scaled to 0..1": table([[f"{r[0]:.18e}", *(f"{v / 255:.4f}" for v in r[1:])] for r in ROWS]),
    "decimal commas": table([[r[0], *(v / 255 for v in r[1:])] for r in ROWS], ";").replace(
        ".", ","
    ),
    "libsvm": libsvm(),
    "libsvm from 0": libsvm(first=0),
    "libsvm with comments": "# digits\n" + libsvm().replace("\n", " # row\r\n"),
}


@pytest.mark.parametrize("form", SAME)
def test_ordinary_text_reads_like_the_clean_file(add, form):
    assert_holds(add(SAME[form]))


@pytest.mark.parametrize("labels", [NAMES, np.array(["a", "A", "👨\u200d🎨"])[LABELS]])
def test_text_labels(add, labels):
    rows = [[*pixels, label] for label, pixels in zip(labels, FLAT, strict=True)]
    assert_holds(add(table(rows)), labels=labels)


def test_numbers_sort_as_numbers_and_have_one_spelling(add):
    labels = ["10", "2.0", "-1", "1.0e+01", "+2", "-1.000"] * 5
    data = add(table([HEADER, *[[label, *row] for label, row in zip(labels, FLAT, strict=True)]]))
    assert data.info.classes == ["-1", "2", "10"]


def test_a_split_column_is_kept(add):
    usage = ["Training"] * 21 + ["val"] * 3 + ["test"] * 6
    data = add(table([[*HEADER, "Usage"], *[[*r, u] for r, u in zip(ROWS, usage, strict=True)]]))
    assert data.info.sizes == {"train": 21, "val": 3, "test": 6}
    assert_holds(data)


def edited(line, column, cell, rows=(HEADER, *ROWS)):
    rows = [list(row) for row in rows]
    rows[line - 1][column - 1] = cell
    return table(rows)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV[:-30], "line 31: ragged or truncated"),
        (edited(7, 3, "1,2"), "line 7: ragged or truncated: 27 cells"),
        (table([ROWS[0][:9], *ROWS]), "line 1: ragged"),
        (table([[*HEADER, "more"], *ROWS]), "line 1: the header has 27 cells"),
        (edited(5, 4, "nan"), "line 5, column 4 ('pixel2'): the pixel is NaN"),
        (edited(5, 26, "1e99"), "line 5, column 26 ('pixel24'): the pixel is NaN or infinite"),
        (edited(5, 4, ""), "line 5, column 4 ('pixel2'): the pixel is missing"),
        (edited(2, 9, "dark"), "line 2, column 9 ('pixel7'): 'dark' is not a number"),
        (edited(5, 4, '"1,234"'), "line 5, column 4 ('pixel2'): '1,234' may be a decimal"),
        (edited(5, 4, '"12'), "is a quote left open?"),
        (edited(6, 1, "n/a"), "line 6, column 1 ('label'): the label is missing"),
        (edited(6, 1, "7"), "'7' has 1"),
        (edited(6, 1, "0.5", ROWS), "'0.5' has 1"),
        (CSV.replace("\n0,", "\ncat,").replace("\n1,", "\nCat,"), "differ only in case"),
        (table([PIXELS, *FLAT]), "no label column"),
        (table([HEADER]), "no rows"),
        (table(ROWS[::3]), "set the labels option"),
        ("", "is empty"),
        (libsvm()[:-40], "line 30"),
        (libsvm().replace(" 3:", " 1:", 1), "line 1: index 1 is out of order"),
        (libsvm() + "1 2:nan\n", "line 31: pixel 2 is NaN"),
        (libsvm() + "1 999999999999:1\n", "past the limit"),
    ],
    ids=lambda value: value if len(value) < 70 else "",
)
def test_faults_are_named(refusal, content, cause):
    assert cause in refusal(content)


def test_two_plausible_label_columns_need_the_option(add, refusal):
    images = IMAGES.copy()
    images[:, -1, -1] = np.arange(30) % 2
    text = table(np.column_stack([LABELS, images.reshape(30, 25)]))
    assert "column 1 or column 26" in refusal(text)
    assert_holds(add(text, labels="first"), images)


def test_two_named_labels_need_the_option(add, refusal):
    text = table([["class", *HEADER], *[[n, *row] for n, row in zip(NAMES, ROWS, strict=True)]])
    assert "('class') or column 2 ('label')" in refusal(text)
    assert_holds(add(text, labels="CLASS"), labels=NAMES)
    assert_holds(add(text, ignore="1"))
    assert "matches no single column" in refusal(text, labels="kind")


def test_other_encodings_and_separators_need_their_options(add, refusal):
    text = table([[n, *row] for n, row in zip(NAMES, FLAT, strict=True)], "~").encode("cp1252")
    assert "set the encoding option" in refusal(text)
    assert "set the separator option" in refusal(text, encoding="cp1252")
    assert_holds(add(text, encoding="cp1252", separator="~"), labels=NAMES)


def test_a_first_image_that_counts_up_needs_the_header_option(add):
    images = IMAGES.copy()
    images[0].flat = range(1, 26)
    text = table(np.column_stack([LABELS, images.reshape(30, 25)]))
    assert_holds(add(text, header=False), images)


def test_oblong_images_need_the_shape(add, refusal):
    text = table([row[:21] for row in [HEADER, *ROWS]])
    assert "20 pixels do not make a square" in refusal(text)
    assert_holds(add(text, shape="4x5"), IMAGES[:, :4])


def test_sparse_libsvm_is_not_guessed_at(add, refusal):
    images = IMAGES.copy()
    images[:, 0, 0] = 0
    from_zero = libsvm(images.reshape(30, 25), first=0)
    assert "set the first-index option" in refusal(from_zero)
    assert_holds(add(from_zero, first_index=0), images)
    images[:, -1, -3:] = 0
    assert "perhaps to 5x5" in refusal(libsvm(images.reshape(30, 25)))
    assert_holds(add(libsvm(images.reshape(30, 25)), shape="5x5"), images)
