"""Formats that we know by their first bytes, and do not read."""

import re
import zipfile
from pathlib import Path

from saferl_core.common.errors import SaferlError

_BY_START = {
    rb"\x80[\x02-\x05]|\([dl]p": "a pickle, which we never load. Save it with np.savez or as CSV",
    rb"MATLAB 7\.3": "a MATLAB file of version 7.3. Save it again with save(name, '-v7')",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as .xlsx or CSV in Excel",
    rb"#ROSBAG": "a ROS bag. Save its topics as CSV with rostopic echo -p, and add --join",
    rb"\x89MCAP": "an MCAP recording. Export it as CSV with PlotJuggler or Foxglove",
    rb"SQLite format 3": "an SQLite database or ROS 2 bag. Export CSV with sqlite3 or PlotJuggler",
    rb"ULog": "a PX4 ULog. Convert it with ulog2csv, and import the folder with --join",
    rb"\xa3\x95": "an ArduPilot log. Convert it with mavlogdump.py --format csv",
    rb"TDSm": "a LabVIEW TDMS file. Save it as CSV with npTDMS",
    rb"MDF {5}|UnFinMF": "an ASAM MDF file. Export it as CSV with asammdf",
    rb"LOGG": "a Vector BLF file. Decode its signals to CSV with cantools",
    rb"CDF[\x01\x02\x05]": "a NetCDF file. Save it as CSV with xarray",
    rb"ARROW1|FEA1": "a Feather file. Save it as Parquet with pandas",
    rb"\x93NUMPY": "one NumPy array. Save named arrays with np.savez, or CSV with np.savetxt",
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|(?s:.{257})ustar": (
        "a packed archive. Unpack it with tar, gunzip or 7z"
    ),
    rb"%PDF-|\x89PNG|\xff\xd8\xff|RIFF": "a document, picture or recording. Export the log as CSV",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': "JSON. Save it as CSV with pandas.read_json and to_csv",
    rb"(?i:(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html))": "XML or HTML. Save it as CSV in Excel",
    rb"version https://git-lfs": "only a Git LFS pointer. Fetch the file with git lfs pull",
}
_BY_MEMBER = {
    r".*\.pkl": "an archive with a pickle, which we never load. Save it with np.savez",
    r"content\.xml": "an OpenDocument sheet. Save it as .xlsx or CSV in LibreOffice",
    r"xl/workbook\.bin": "a binary Excel workbook. Save it as .xlsx or CSV in Excel",
}


def refuse_unread_formats(path: Path, start: bytes) -> None:
    if not start:
        raise SaferlError(f"{path} is empty. Save or copy it again.")
    for pattern, words in _BY_START.items():
        if re.match(pattern, start):
            raise SaferlError(f"{path} is {words}.")


def is_workbook(path: Path) -> bool:
    """Or else it is NPZ. Any other zip file is refused."""
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    for pattern, words in _BY_MEMBER.items():
        if any(re.fullmatch(pattern, member) for member in members):
            raise SaferlError(f"{path} is {words}.")
    if "xl/workbook.xml" not in members and not any(name.endswith(".npy") for name in members):
        raise SaferlError(f"{path} is a zip archive. Unpack it with unzip, and name its folder.")
    return "xl/workbook.xml" in members
