from boxcar.cli.output import print_table, printable


def test_a_label_cannot_drive_the_terminal():
    assert printable("caf\u00e9\x1b[2J\n") == "caf\u00e9\\x1b[2J\\n"


def test_a_table_aligns_its_cells_and_keeps_their_text(capsys):
    print_table([("class", "AP"), ("007", "1.50"), ("\u732b", "12.00")])
    assert capsys.readouterr().out.splitlines() == [
        "class     AP",
        "007     1.50",
        "\u732b     12.00",
    ]
