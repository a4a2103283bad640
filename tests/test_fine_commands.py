"From a folder or a column of texts to fine labels, and the commands that edit them."

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import adjusted_rand_score
from test_commands import hicem

from hicem import TextEncoder, load
from hicem.backbones import registry
from hicem.backbones.base import ImageTextBackbone
from hicem.backbones.resnet import tiny
from hicem.support.downloads import MissingData

COLOURS = {"red": (220, 30, 30), "yellow": (230, 200, 30), "blue": (30, 60, 200)}
CLASSES = {"red": "=warm", "yellow": "=warm", "blue": "côld"}
QUICK = "--backbone", "pixels", "--max-epochs", "6"


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    "Swatches in a folder for each class, and their model."
    folder, rng = tmp_path_factory.mktemp("synthetic"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for number in range(45):
            path = (
                folder
                / "photos"
                / ("train" if number < 40 else "test")
                / CLASSES[name]
                / f"{name}{number}.png"
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.normal(colour, 6, (12, 12, 3)).clip(0, 255).astype(np.uint8)).save(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        hicem("fit", folder / "photos", *QUICK, "--no-names", "--pictures", "--out", folder / "model")
        yield folder


@pytest.fixture
def model(synthetic, tmp_path):
    return shutil.copytree(synthetic / "model", tmp_path / "model")


def table(folder):
    labels = pd.read_csv(folder / "labels.csv")
    return labels.assign(colour=labels["image"].str.extract(r"([a-z]+)\d")[0])


def test_every_image_gets_a_fine_label_and_a_confidence(synthetic):
    labels = table(synthetic / "model")
    assert list(labels)[:4] == ["image", "class", "fine", "confidence"] and len(labels) == 135
    assert all((synthetic / "photos" / name).is_file() for name in labels["image"])
    assert set(labels["fine"]) == {"'=warm/1", "'=warm/2", "côld"} and labels["confidence"].min() > 0.8
    assert adjusted_rand_score(labels["colour"], labels["fine"]) == 1
    predicted = pd.read_csv(io.StringIO(hicem("predict", synthetic / "model", synthetic / "photos").stdout))
    assert predicted["fine"].tolist() == labels["fine"].tolist()


def test_a_colleague_reviews_and_edits_without_the_photographs(synthetic, model, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(model.parent / "their cache"))
    assert not any(str(synthetic).encode() in path.read_bytes() for path in model.iterdir())
    hicem("review", model)
    assert (model / "review.html").read_text("utf-8").count("data:image/jpeg") == 36
    hicem("merge", model, "=warm/1", "=warm/2", "--name", "both")
    assert set(table(model)["fine"]) == {"'=warm/both", "côld"}
    hicem("split", model, "both")
    assert adjusted_rand_score(*table(model)[["colour", "fine"]].to_numpy().T) == 1
    hicem("drop", model, "both", "=warm/1")
    assert set(table(model)["fine"]) == {"'=warm", "côld"}
    assert "classes come from your data" in hicem("drop", model, "côld", status=1).output


def test_questions_are_answered_in_a_spreadsheet(model, tmp_path):
    hicem("ask", model, "-n", 6, "--out", tmp_path / "questions.csv")
    questions = pd.read_csv(tmp_path / "questions.csv")
    assert "no new answer" in hicem("answer", model, tmp_path / "questions.csv", status=1).output
    questions.assign(answer=questions["image"].str.extract(r"([a-z]+)\d")[0]).to_excel(tmp_path / "done.xlsx")
    hicem("answer", model, tmp_path / "done.xlsx")
    labels = table(model)
    assert (labels["fine"].str.partition("/")[2] == labels["colour"]).all() and len(load(model).answers_) == 6
    hicem("move", model, "red3.png", "--to", "=warm/odd")
    hicem("rename", model, "odd=stained")
    assert table(model).query('fine == "\'=warm/stained"')["image"].tolist() == ["train/=warm/red3.png"]
    assert "1 from '=warm' to 'côld'" in hicem("move", model, "red3.png", "--to", "côld/x").stderr


def test_an_edited_labels_file_is_read_and_never_overwritten(model):
    labels = pd.read_csv(model / "labels.csv")
    labels.loc[labels["image"] == "train/côld/blue7.png", "fine"] = "côld/navy"
    labels.to_csv(model / "labels.csv", sep=";", index=False, encoding="utf-16")
    edited = (model / "labels.csv").read_bytes()
    hicem("answer", model, model / "labels.csv")
    assert load(model).answers_.tolist() == ["côld/navy"]
    assert (model / "labels-edited-1.csv").read_bytes() == edited

    hicem("rename", model, "=warm/1=mine")  # which the old copy knows nothing of
    labels.loc[labels["image"] == "train/côld/blue8.png", "fine"] = "côld/sky"
    labels.to_csv(model.parent / "copy.csv", index=False)
    hicem("answer", model, model.parent / "copy.csv")
    assert (
        sorted(load(model).answers_) == ["côld/navy", "côld/sky"]
        and "=warm/mine" in load(model).hierarchy_.paths
    )


class ColourReader(ImageTextBackbone):
    "A synthetic image-text model that knows three colours."

    def _embed_text(self, texts, batch_size, device):
        means = [next((rgb for name, rgb in COLOURS.items() if name in text.split()), None) for text in texts]
        swatches = np.array([np.full((12, 12, 3), rgb or (124, 116, 104)) for rgb in means], np.uint8)
        return self.preprocessing.normalise(torch.tensor(swatches)).flatten(1)


@pytest.fixture
def colour_reader(monkeypatch):
    pixels = tiny(12)
    reader = ColourReader("colours", pixels.preprocessing, "synthetic", pixels.build)
    monkeypatch.setitem(registry.BACKBONES, "siglip", lambda *_, **__: reader)


def test_groups_are_named_unasked(synthetic, colour_reader, tmp_path):
    hicem("fit", synthetic / "photos", *QUICK, "--out", tmp_path / "named")
    warm = table(tmp_path / "named").query("colour != 'blue'")
    assert (warm["fine"] == "'=warm/" + warm["colour"]).all()
    hicem("review", tmp_path / "named", "--regions")
    page = (tmp_path / "named/review.html").read_text("utf-8")
    assert page.count('is seen">') == 9 and page.count('class="guess"') == 2 * 2
    hicem("rename", tmp_path / "named", "=warm/red=red")
    hicem("review", tmp_path / "named")
    assert (tmp_path / "named/review.html").read_text("utf-8").count('class="guess"') == 2
    labels = table(tmp_path / "named")
    assert (labels["naming"].fillna("") == np.where(labels["colour"] == "yellow", "guess", "")).all()
    labels.loc[labels["image"] == "train/côld/blue7.png", "fine"] = "côld/navy"
    labels.to_csv(tmp_path / "edited.csv", index=False)
    hicem("answer", tmp_path / "named", tmp_path / "edited.csv")
    assert load(tmp_path / "named").answers_.tolist() == ["côld/navy"]


def test_candidates_guide_the_split(model, colour_reader, tmp_path):
    (tmp_path / "names.txt").write_text("yellow ones\r\nred ones\r\nblue ones\r\n", "utf-8-sig")
    hicem("split", model, "=warm")
    hicem("rename", model, "=warm/1=mine")
    assert "--overwrite" in hicem("name", model, "--candidates", tmp_path / "names.txt", status=1).output
    hicem("name", model, "--candidates", tmp_path / "names.txt", "--overwrite")
    warm = table(model).query("colour != 'blue'")
    assert (warm["fine"] == "'=warm/" + warm["colour"] + " ones").all()


def test_without_a_model_for_names_the_fit_is_kept(synthetic, monkeypatch, tmp_path):
    def missing(*_, **__):
        raise MissingData("No weights.")

    monkeypatch.setitem(registry.BACKBONES, "siglip", missing)
    result = hicem("fit", synthetic / "photos/train", *QUICK, "--children", "côld=2", "--out", tmp_path / "m")
    assert "keep their numbers" in result.stderr and table(tmp_path / "m")["fine"].nunique() == 4


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["photos", "--target", "kind"], 2, "LABELS is a folder"),
        (["photos", "--children", "hot=2"], 1, "'hot'"),
        (["photos", "--children", "many"], 2, "CLASS=N"),
        (["model/labels.csv"], 2, "--target"),
    ],
)
def test_a_slip_is_named_before_any_work(synthetic, tmp_path, words, status, message):
    assert (
        message
        in hicem("fit", synthetic / words[0], *words[1:], "--out", tmp_path / "m", status=status).output
    )


@pytest.fixture
def synthetic_text_model(tmp_path):
    "A one-layer BERT with random weights, in sentence-transformers' layout."
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "lights", "dim", "brighten", "weather", "please"]
    folder, words = tmp_path / "models/synthetic/bert", words + [f"w{n}" for n in range(40)]
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(words), hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
    BertModel(config).save_pretrained(folder)
    BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    return folder


def test_texts_are_split_named_shown_and_classified(synthetic_text_model, tmp_path):
    rng, intents = np.random.default_rng(0), np.array(["dim", "brighten", "weather"])[np.arange(150) % 3]
    texts = [f"please {intent} {intent} {intent} {intent} w{rng.integers(40)} <b>" for intent in intents]
    topics = np.where(intents == "weather", "outside", "lights")
    pd.DataFrame({"said": [*texts, ""], "topic": [*topics, "lights"]}).to_csv(tmp_path / "t.csv", index=False)
    weights, out = ("--models", tmp_path / "models"), tmp_path / "model"
    options = "--target", "topic", "--text", "said", "--text-model", "synthetic/bert", "--max-epochs", 8
    assert "Left out row 152" in hicem("fit", tmp_path / "t.csv", *options, *weights, "--out", out).stderr
    labels = pd.read_csv(out / "labels.csv")
    assert labels["row"].tolist() == list(range(2, 152))
    assert (labels["fine"].str.split().str[0] == np.char.add("lights/", intents))[topics == "lights"].all()
    hicem("review", out)
    assert "please dim" in (page := (out / "review.html").read_text("utf-8")) and " <b></li>" not in page
    predicted = pd.read_csv(io.StringIO(hicem("predict", out, tmp_path / "t.csv", *weights).stdout))
    assert (predicted["prediction"] == topics).mean() > 0.95


def test_the_text_encoder_is_the_mean_of_the_tokens(synthetic_text_model):
    from transformers import BertModel, BertTokenizer

    texts = ["dim lights please", "weather"]
    network, tokens = (kind.from_pretrained(synthetic_text_model) for kind in (BertModel, BertTokenizer))
    means = torch.cat(
        [network(**tokens(text, return_tensors="pt")).last_hidden_state.mean(1) for text in texts]
    )
    encoded = TextEncoder(str(synthetic_text_model), device="cpu").fit_transform(
        pd.DataFrame({"said": texts})
    )
    np.testing.assert_allclose(encoded, torch.nn.functional.normalize(means).detach(), atol=1e-5)


def test_a_folder_is_scored_on_its_own_test_part(synthetic):
    scored = hicem("evaluate", synthetic / "model", synthetic / "photos")
    assert "15 test images" in scored.stderr and "côld" in scored.stdout and "100.0%" in scored.stdout
