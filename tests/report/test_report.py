"""Figures, pages and networks."""

import base64
import os
import re
import shutil
from xml.etree import ElementTree

import networkx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from matplotlib.figure import Figure

import scalehsic as sh
from scalehsic.cli import main
from scalehsic.report import page

HOSTILE = [
    "<b>x</b>",
    "</script><script>window.broken = 1</script>",
    '<img src="gone.png" onerror="window.broken = 1">',
    r"$\frac{$ {{ 7 * 7 }} &amp;",
    "=1+1",
    "größe 基因\x1b",
]
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def screened():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 1))
    table = pd.DataFrame(x + 0.3 * random.normal(size=(300, 6)), columns=HOSTILE)
    table["bowl"] = x[:, 0] ** 2
    table["kind"] = np.where(x[:, 0] > 0, *HOSTILE[2:4])
    table["<i>flat</i>"] = 1.0
    return sh.screen(table)


def texts(url):
    root = ElementTree.fromstring(base64.b64decode(url.partition(",")[2]))
    return {element.text for element in root.iter("{http://www.w3.org/2000/svg}text")}


def test_a_screen_has_its_figures(screened):
    figures = screened.plot()
    assert list(figures) == ["top_pairs", "missed", "network", "heat_map", "pvalues"]
    assert all(isinstance(figure, Figure) for figure in figures.values())
    assert all("bowl" in (ax.get_xlabel(), ax.get_ylabel()) for ax in figures["missed"].axes)
    heat_map = re.findall(r'src="(data:[^"]+)"', figures._repr_html_())[3]
    assert {HOSTILE[0], HOSTILE[3], "=1+1"} <= texts(heat_map)
    _, observed = figures["pvalues"].axes[0].lines[-1].get_data()
    assert observed.max() == pytest.approx(-screened.pairs["log10_pvalue"].min(), rel=0.05)


@pytest.mark.parametrize("shape", [(9,), (5, 7), (2, 1, 7)])
def test_a_field_is_drawn_on_its_own_coordinates(shape):
    random = np.random.default_rng(1)
    index, values = random.normal(size=80), random.normal(size=(80, *shape))
    values[..., 3] += 3 * index.reshape(-1, *[1] * (len(shape) - 1))
    dims = ["time", *["level", "lat", "lon"][-len(shape) :]]
    field = xr.DataArray(values, {"lon": 10.0 * np.arange(shape[-1])}, dims)
    ax = sh.screen(field, index).plot()["map"].axes[0]
    if len(shape) == 1:
        lon, strength = ax.lines[0].get_data()
    else:
        mesh = ax.collections[0]
        lon, strength = mesh.get_coordinates()[0, :-1, 0] + 5, mesh.get_array().mean(axis=0)
    assert lon[strength.argmax()] == 30


@pytest.mark.parametrize("calibration", ["analytic", "permutation"])
def test_a_test_shows_its_null_and_the_observed_value(calibration):
    x, y = np.random.default_rng(2).normal(size=(2, 100))
    result = sh.independence_test(x, y, calibration=calibration)
    ax = result.plot()["null"].axes[0]
    assert ax.lines[0].get_xdata()[0] == result.statistic
    ax = sh.independence_test(x, x, calibration=calibration).plot()["null"].axes[0]
    assert any("beyond" in text.get_text() for text in ax.texts)


X = pd.DataFrame(np.random.default_rng(4).uniform(size=(60, 4)), columns=HOSTILE[:4])
CLASSES = np.where(X[HOSTILE[3]] > 0.5, *HOSTILE[:2])


@pytest.mark.parametrize(
    ("fit", "names"),
    [
        (lambda: sh.kernel_cca([X, X**2], 1), ["correlations", "variates", "associations"]),
        (lambda: sh.coco(X, CLASSES), ["witnesses"]),
        (lambda: sh.select_features(X, X.sum(axis=1), k=2), ["selected", "path"]),
        (lambda: sh.supervised_pca(X, X[HOSTILE[0]], 1), ["embedding"]),
        (lambda: sh.supervised_pca(X, CLASSES), ["embedding"]),
        (lambda: sh.kernel_ica(X.iloc[:, :2]), ["sources"]),
    ],
)
def test_a_model_has_its_figures_on_its_page(fit, names, tmp_path):
    result = fit()
    assert list(result.plot()) == names
    page.write_page(result, tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert text.count("<figure>") == len(names)
    assert not any(name in text for name in HOSTILE[:3])


def test_a_page_keeps_to_its_limit(screened, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "LIMIT", 300_000)
    page.write_page(dict.fromkeys("abc", screened), tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert len(text.encode()) < 310_000
    assert text.count('class="discoveries"') == 3
    assert "figures are not shown" in text


def test_the_network_has_an_edge_for_each_pair(screened, tmp_path):
    pairs, named = screened.pairs, {HOSTILE[-1].replace("\x1b", "\ufffd"): HOSTILE[-1]}
    screened.to_graphml(tmp_path / "n.graphml")
    read = networkx.relabel_nodes(networkx.read_graphml(tmp_path / "n.graphml"), named)
    for graph in (screened.to_networkx(), read):
        assert graph.number_of_edges() == len(pairs)
        for pair in pairs.itertuples():
            assert graph.edges[pair.a, pair.b]["weight"] == pair.normalized


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if program is None:
        pytest.skip("no chromium on PATH, and CHROMIUM is unset")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Open a page, and fail afterwards if it complained or asked for anything but itself."""
    tab, trouble = browser.new_page(), []
    tab.on("console", lambda message: trouble.append(message.text))
    tab.on("pageerror", lambda error: trouble.append(str(error)))
    tab.on("request", lambda asked: asked.is_navigation_request() or trouble.append(asked.url))
    yield lambda path: tab.goto(path.as_uri()) and tab
    assert tab.evaluate("window.broken") is None
    assert tab.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert trouble == []
    tab.close()


@pytest.mark.slow
def test_the_table_is_searched_sorted_and_paged(screened, visit, tmp_path):
    screened.save(tmp_path / "screen")
    tab = visit(tmp_path / "screen/report.html")
    status, first = tab.get_by_role("status"), tab.locator(".discoveries tbody td")
    assert status.inner_text() == f"1–12 of {screened.discoveries}"
    tab.get_by_text("Next").click()
    assert first.first.text_content() == screened.pairs["a"][12]
    tab.get_by_role("button", name="HSIC").click()
    assert first.nth(2).text_content() == f"{screened.pairs['normalized'].max():.3f}"
    for name in HOSTILE:
        tab.get_by_role("searchbox").fill(name.replace("script", "SCRIPT"))
        assert status.inner_text() == "1–7 of 7"
        assert first.all_text_contents().count(name) == 7
    tab.get_by_role("checkbox").check()
    assert status.inner_text() == "1–1 of 1"
    tab.get_by_role("searchbox").fill("absent")
    assert status.inner_text().startswith("No pair")
    assert tab.locator(".names li").all_text_contents() == ["<i>flat</i>"]


@pytest.mark.slow
def test_a_workflow_page_shows_every_step(screened, visit, tmp_path):
    x = np.random.default_rng(3).normal(size=100)
    results = {HOSTILE[0]: screened, "test": sh.independence_test(x, x**2), "hsic": sh.hsic(x, x)}
    steps = {name: {"status": "ran", "seconds": 1.0} for name in results}
    steps["last"] = {"status": "failed", "error": HOSTILE[2]}
    page.write_page(results, tmp_path / "page.html", HOSTILE[1], steps)
    tab = visit(tmp_path / "page.html")
    assert tab.locator("h1").inner_text() == HOSTILE[1]
    assert tab.locator("h2").all_inner_texts() == list(results)
    assert tab.locator(".error").inner_text() == HOSTILE[2]
    assert tab.locator("img").count() == 7


def test_each_kind_of_pair_gets_its_own_picture():
    random = np.random.default_rng(5)
    dose = random.normal(size=600)
    ill, site = (
        np.where(dose + random.normal(size=600) > 0, "ill", "well"),
        np.digitize(dose, [-1, 1]),
    )
    labels = pd.DataFrame({"state": ill, "site": np.array(["low", "mid", "top"])[site]})
    axes = sh.screen(pd.DataFrame({"dose": dose}), labels).plot()["top_pairs"].axes
    rates, classes = sorted(axes, key=lambda ax: ax.get_ylabel())
    assert (
        rates.get_title().startswith("high in ill")
        and rates.get_ylabel() == "share with state = well"
    )
    share = rates.lines[0].get_ydata()
    assert share[0] > 0.9 > 0.1 > share[-1]
    assert [text.get_text() for text in classes.get_yticklabels()] == ["low", "mid", "top"]
    assert sh.select_features(np.c_[dose, dose**2], ill, 1).marks == ["high in ill"]


def test_a_map_is_signed_only_if_the_dependence_is_monotone():
    random = np.random.default_rng(6)
    index, noise = random.normal(size=(200, 1, 1)), random.normal(size=(200, 3, 4))
    for shape, low in ((index, -0.5), (index**2, 0)):
        field = xr.DataArray(noise + shape * [2, -2, 0, 0], dims=("time", "lat", "lon"))
        drawn = sh.screen(field, index.ravel()).plot()["map"].axes[0].collections[0].get_array()
        assert drawn.min() < low if low else drawn.min() >= 0


@pytest.mark.parametrize(
    "words", ["hsic t.csv:a t.csv:b", "select t.csv:a,b t.csv:c --k 1", "inspect t.csv"]
)
def test_every_command_writes_a_page(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.iloc[:, :3].set_axis(list("abc"), axis=1).to_csv("t.csv", index=False)
    for _ in range(2):  # the second run replaces the first one's page
        assert CliRunner().invoke(main, [*words.split(), "--out", "out"]).exit_code == 0
    assert "<h1>" in (tmp_path / "out/report.html").read_text("utf-8")
