"""A layer can be traced through the dashboard: by name, in each stage, and in the graph."""

import html
import re

import pytest
from playwright.sync_api import expect

import gpus
import named_nets
from browsing import assert_whole, column, follow
from processes import eventually
from support import thorough
from tensormill import targets

CPU = targets.resolve("cpu").name


def submit(service, net, target, precision):
    data = {"calibration": net.samples(4), "min_cosine": 0} if precision == "int8" else {}
    return service.client.submit(net.model(), target, precision, race=False, **data)


@pytest.fixture(scope="module")
def encoder(service):
    (job := submit(service, named_nets.transformer(3), CPU, "int8")).wait(120)
    return job


@pytest.mark.parametrize("make", thorough(named_nets.convolutional, named_nets.transformer))
def test_every_layer_is_found_in_every_stage_under_one_name(service, make):
    gpus.require_vulkan()
    eventually(lambda: any(x["workers"] for x in service.client.targets() if x["name"] == "vulkan"))
    builds = (
        (CPU, "f32"),
        (CPU, "int8"),
        ("vulkan", "f32"),
        ("tpu", "f16" if make is named_nets.transformer else "int8"),
    )
    jobs, names = [submit(service, make(1), *build) for build in builds], []
    for job, (target, _) in zip(jobs, builds):
        layers = job.wait(120).report["layers"]
        names.append(sorted(x["name"] for x in layers))
        rows = service.http.get(f"/jobs/{job.id}/layers.csv").text.splitlines()[1:]
        assert [row.partition(",")[0] for row in rows] == [x["name"] for x in layers]
        speed = service.http.get(f"/jobs/{job.id}/speed").text
        for number, layer in enumerate(layers, 1):
            home = f"/jobs/{job.id}/layers/{number}"
            assert f'href="{home}"' in speed
            links = re.findall(
                r'href="([^"]*/ir\?stage=([^&]*)&[^"]*)"', service.http.get(home).text
            )
            last = {"tpu", "cpu-kernels"} if target == "tpu" else {"kernels"}
            assert last & {stage for _, stage in links} and len(links) >= 5
            for address, stage in links:
                listing = service.http.get(html.unescape(address)).text
                line = re.search(r'<code id="first">(.*?)</code>', listing)
                assert line, (target, layer["name"], stage)
                marked = html.unescape("".join(re.findall("<mark>(.*?)</mark>", line[1])))
                own = [layer["name"], layer["runs_in"]]
                own += [*layer["nodes"], *layer["tensors"]] * (stage == "import")
                assert any(f"{name}{mark}" in marked for name in own if name for mark in "'\"")
    assert names == [names[0]] * len(builds) and len({*names[0]}) == len(names[0])


def test_any_node_or_tensor_leads_to_its_layer_and_on_to_its_code(page, encoder):
    home = f"/jobs/{encoder.id}"
    for name in "/block.1/up/Relu", " '/block.1/up/Add_output_0' ", "1/UP/matmul_output_0.1":
        page.goto(home)
        page.get_by_label("Find a layer, node or tensor").fill(name)
        page.keyboard.press("Enter")
        expect(page.locator("#places h2")).to_have_text("/block.1/up/MatMul")
    assert_whole(page)
    page.get_by_role("link", name="assembly").press("Enter")
    expect(page.locator(":target")).to_have_text("# layer '/block.1/up/MatMul'")
    expect(page.locator(":target")).to_be_in_viewport()
    page.get_by_role("link", name="All its lines").first.click()
    page.wait_for_url(re.compile("part=1"))
    assert {*page.locator(".listing code").all_inner_texts()} == {"# layer '/block.1/up/MatMul'"}

    page.goto(f"{home}/ir?stage=assembly&q=/block.1/attention/Softmax")
    follow(page, "/block.1/attention/MatMul_1")
    expect(page.locator("#source")).to_contain_text("/block.1/attention/Softmax")
    page.goto(f"{home}/layers?q=query")
    assert column(page, "#found", 1) == [f"/block.{n}/query/MatMul" for n in range(3)]
    assert_whole(page)
    page.goto(f"{home}/layers?q=nothing")
    expect(page.locator(".empty")).to_contain_text("No layer has that name")
    for table, address, at in ("#layer-times", "speed", 2), ("#layer-errors", "accuracy", 3):
        page.goto(f"{home}/{address}")
        page.get_by_label("Filter the layers").fill("block.2/attention/softmax")
        assert column(page, table, at) == ["/block.2/attention/MatMul_1"]


def test_the_graph_folds_repeated_blocks_and_is_coloured_three_ways(page, encoder):
    layers = encoder.wait().report["layers"]
    page.goto(f"/jobs/{encoder.id}/graph")
    nodes = page.locator(".graph .node")
    expect(nodes).to_have_count(len(layers) - 2 * 8)
    expect(page.locator(".graph .edge")).to_have_count(11)
    assert page.locator(".graph .heat-4").count() > 0
    assert_whole(page)
    follow(page, "Precision")
    expect(page.locator(".graph .precision-int8")).to_have_count(6)
    follow(page, "Error")
    worst = max(layers, key=lambda layer: layer.get("own_error", 0))["name"]
    labels = [x.get_attribute("aria-label") for x in page.locator(".graph .heat-4").all()]
    assert re.sub(r"\d", "0", worst, count=1) in [label.partition(",")[0] for label in labels]

    page.get_by_label("Unfold 3 blocks of 8 layers").press("Enter")
    expect(nodes).to_have_count(len(layers))
    expect(page.locator(".graph .edge")).to_have_count(sum(len(x["inputs"]) for x in layers))
    before = nodes.first.bounding_box()["width"]
    page.get_by_role("group", name="The graph").press("+")
    assert nodes.first.bounding_box()["width"] == pytest.approx(2 * before, rel=0.05)
    follow(page, "Fold repeated blocks")
    page.goto(f"/jobs/{encoder.id}/layers/{len(layers)}")
    follow(page, "Show it in the graph")
    expect(page.locator(".graph .chosen")).to_be_in_viewport()
    page.locator(".graph .chosen").press("Enter")
    expect(page.locator("#places h2")).to_have_text(layers[-1]["name"])
