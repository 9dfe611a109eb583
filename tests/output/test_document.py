from affectmap.output.document import Section, Table, render_text


def test_render_text_splits_wide_table_without_cutting_cells():
    cells = [f"0.{index:02} [0.00, 0.99]" for index in range(12)]
    table = Table("Caption", ["name", *(f"long header {n}" for n in range(12))], [["row", *cells]])
    text = render_text("Title", "Lead", [Section("Section", [table])])
    assert max(map(len, text.splitlines())) <= 80
    assert all(cell in text for cell in cells) and text.count("row") == 3
