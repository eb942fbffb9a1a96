"""The example on text reads WordNet's format."""

from examples import text_classification


def test_the_example_learns_from_the_folder_that_it_is_given(tmp_path, capsys):
    for number, part in enumerate(text_classification.PARTS_OF_SPEECH):
        lines = [f"{row:08} {number:02} n 01 word 0 000 | some {part} {row}" for row in range(50)]
        (tmp_path / f"data.{part}").write_text("\n".join(["  1 A licence", *lines]))
    text_classification.main(tmp_path)
    output = capsys.readouterr().out
    assert "category: 4 classes, 160 rows" in output
    assert output.count("accuracy 100.0%") == 4
