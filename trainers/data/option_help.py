"""What each of the `ReadOptions` means. The command line shows this without importing numpy."""

HELP = {
    "labels": "The label column (name, number from 1, first, last; 17-19 if one-hot) or arrays.",
    "images": "The image arrays' names: a,b",
    "ignore": "Columns or arrays to leave out: a,b",
    "separator": "One character, tab or space.",
    "header": "Whether the first row names columns.",
    "encoding": "Of text that is not UTF-8: cp1252",
    "shape": "Of one image, in the file's order: 28x20, 32x32x3, 3x32x32",
    "sample_axis": "The axis that counts images, from 0.",
    "first_index": "Of a LIBSVM file's pixels: 0 or 1.",
    "transpose": "Swap rows and columns.",
    "range": "Black and white: 0,255",
    "resize": "Bring image files to one size: 32x32",
    "splits": "Each file's split: train,test",
    "replace": "Even if the name is in use.",
}
