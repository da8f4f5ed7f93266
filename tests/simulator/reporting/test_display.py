"""Figures in a notebook, and labels outside the default font."""

import base64
import sys
import warnings

import nbclient
import nbformat
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from simulator import run
from simulator.figures import fonts


def test_every_plot_is_one_image_in_a_fresh_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    sources = [
        "from simulator import cost, plot_runs, run, sweep\nrun('send-sample', n=8).plot()",
        "plot_runs([run('send-sample', n=n) for n in (4, 8)], y='bits')",
        "sweep('send-sample', n=[4, 8], trials=2, jobs=1).plot(y='bits')",
        "cost('send-sample', n=4, eps=0.5, source='uniform', trials=10, jobs=1).plot()",
        # pyplot activates the inline backend, which must not display a figure twice.
        "import matplotlib.pyplot as plt\nplt.close(plt.figure())\nrun('send-sample', n=8).plot()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    client = nbclient.NotebookClient(notebook, timeout=300)
    client.km = client.create_kernel_manager()
    client.km.kernel_spec.argv[0] = sys.executable
    client.execute(cleanup_kc=True)
    for cell in notebook.cells:
        (image,) = [output.data["image/png"] for output in cell.outputs if "data" in output]
        assert base64.b64decode(image).startswith(b"\x89PNG")


def write_font(path, family_name, characters):
    """Write a TrueType font that shows each of `characters` as a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((1000, 0))
    pen.closePath()
    glyph_names, glyph = [".notdef", "triangle"], pen.glyph()
    builder = FontBuilder(1000, isTTF=True)
    builder.setupGlyphOrder(glyph_names)
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf(dict.fromkeys(glyph_names, glyph))
    builder.setupHorizontalMetrics(dict.fromkeys(glyph_names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": family_name, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


def test_cjk_labels_use_fonts_installed_after_matplotlib_cached_its_list(tmp_path, monkeypatch):
    (tmp_path / "damaged.ttf").write_text("not a font")
    write_font(tmp_path / "han.ttf", "Test Han", "猫犬")
    write_font(tmp_path / "hangul.ttf", "Test Hangul", "한")
    paths = [str(path) for path in tmp_path.glob("*.ttf")]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    monkeypatch.setattr(fonts, "_list_font_paths", fonts._list_font_paths.__wrapped__)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        figure = run("send-sample", source=["猫", "猫", "犬한"]).plot()
        figure.savefig(tmp_path / "saved_by_the_user.png")
    families = [label.get_fontfamily()[1:] for label in figure.axes[0].get_xticklabels()]
    assert families == [["Test Han"], ["Test Han", "Test Hangul"]]
