"""Tiny folders as other libraries save them. Each function saves one, and returns how that library then uses it."""

import json
import os
import shutil
import string
import tempfile
from pathlib import Path

import numpy
import torch
import transformers

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, *string.punctuation]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "max_position_embeddings": 64}
IDS = torch.tensor([[2, 5, 6, 3]])
_scratch = tempfile.TemporaryDirectory()


def _tokenizer():
    vocabulary = Path(tempfile.mkdtemp(dir=_scratch.name), "vocab.txt")
    vocabulary.write_text("\n".join(WORDS))
    return transformers.BertTokenizerFast.from_pretrained(vocabulary.parent, model_max_length=64)


def _bert(cls=transformers.BertModel, **settings):
    """The folder of a base model."""
    folder = tempfile.mkdtemp(dir=_scratch.name)
    cls(transformers.BertConfig(**SIZES | settings)).save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    return folder


def _llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).eval()


def _sentence_model(folder, *modules):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(modules=list(modules)).save(str(folder), create_model_card=False)
    return lambda: SentenceTransformer(str(folder)).encode("a b")


def sentence_cnn_and_lstm(folder):
    from sentence_transformers import models
    from sentence_transformers.models.tokenizer import WhitespaceTokenizer

    words = models.WordEmbeddings(WhitespaceTokenizer(WORDS, stop_words=[]), torch.randn(len(WORDS), 8))
    weights = models.WordWeights(WORDS, {"a": 2.0})
    cnn, lstm = models.CNN(8, 4, [1, 3]), models.LSTM(8, 3)
    return _sentence_model(folder, words, weights, cnn, lstm, models.Pooling(6), models.LayerNorm(6))


def sentence_bag_of_words(folder):
    from sentence_transformers import models

    return _sentence_model(folder, models.BoW(["b", "c"]), models.Dense(2, 2), models.Dropout())


def sentence_weighted_layers(folder):
    from sentence_transformers import models

    body = models.Transformer(_bert(output_hidden_states=True))
    return _sentence_model(folder, body, models.WeightedLayerPooling(32, 2, 1), models.Pooling(32))


def sentence_router(folder):
    from sentence_transformers import models

    routes = ([models.Transformer(_bert()), models.Pooling(32), models.Dense(32, 4)] for _ in range(2))
    return _sentence_model(folder, models.Router.for_query_document(*routes), models.Normalize())


def sentence_static(folder):
    from sentence_transformers import models

    return _sentence_model(folder, models.StaticEmbedding(_tokenizer(), embedding_dim=8))


def cross_encoder(folder):
    from sentence_transformers import CrossEncoder

    CrossEncoder(_bert(), num_labels=1).save(str(folder))
    return lambda: CrossEncoder(str(folder)).predict([("a", "b")])


def _sparse_model(folder, *modules):
    from sentence_transformers import SparseEncoder

    SparseEncoder(modules=list(modules)).save(str(folder), create_model_card=False)
    return lambda: SparseEncoder(str(folder)).encode("a b").to_dense()


def splade(folder):
    from sentence_transformers.sparse_encoder import models

    return _sparse_model(folder, models.MLMTransformer(_bert(transformers.BertForMaskedLM)), models.SpladePooling())


def splade_without_inference(folder):
    from sentence_transformers.models import Router
    from sentence_transformers.sparse_encoder import models

    documents = [models.MLMTransformer(_bert(transformers.BertForMaskedLM)), models.SpladePooling()]
    return _sparse_model(folder, Router.for_query_document([models.SparseStaticEmbedding(_tokenizer())], documents))


def sparse_autoencoder(folder):
    from sentence_transformers import models
    from sentence_transformers.sparse_encoder.models import SparseAutoEncoder

    return _sparse_model(folder, models.Transformer(_bert()), models.Pooling(32), SparseAutoEncoder(32, 16, 4, 4))


def model2vec(folder):
    from model2vec import StaticModel

    StaticModel(torch.randn(len(WORDS), 8).numpy(), _tokenizer().backend_tokenizer).save_pretrained(folder)
    return lambda: StaticModel.from_pretrained(folder).encode("a b")


def model2vec_distilled(folder):
    from model2vec import StaticModel

    config = {"model_type": "model2vec", "architectures": ["StaticModel"], "hidden_dim": 8, "normalize": True}
    vectors = torch.randn(len(WORDS), 8).numpy()
    StaticModel(vectors, _tokenizer().backend_tokenizer, config=config).save_pretrained(folder)
    return lambda: StaticModel.from_pretrained(folder).encode("a b")


def _setfit(folder, **settings):
    from setfit import SetFitModel

    model = SetFitModel.from_pretrained(_bert(), **settings)
    if not settings:
        model.fit(["a", "b", "c", "d"], [0, 1, 0, 1], num_epochs=1)
    model.save_pretrained(folder)
    return lambda: SetFitModel.from_pretrained(str(folder)).predict_proba(["a b"]).detach()


def setfit(folder):
    return _setfit(folder)


def setfit_torch_head(folder):
    return _setfit(folder, use_differentiable_head=True, head_params={"out_features": 2})


def pylate(folder):
    from pylate.models import ColBERT

    ColBERT(_bert(), embedding_size=8, document_length=16, query_length=8).save(str(folder), create_model_card=False)
    return lambda: ColBERT(str(folder)).encode("a b")


def _quanto(folder, weights):
    from optimum.quanto import QuantizedModelForCausalLM

    QuantizedModelForCausalLM.quantize(_llama(), weights=weights, exclude="lm_head").save_pretrained(folder)
    return lambda: QuantizedModelForCausalLM.from_pretrained(folder)(IDS).logits


def quanto_int8(folder):
    return _quanto(folder, "qint8")


def quanto_float8(folder):
    return _quanto(folder, "qfloat8")


def quanto_int4(folder):
    from optimum.quanto import QuantizedModelForCausalLM

    _quanto(folder, "qint4")
    # Running it would compile a kernel.
    return lambda: QuantizedModelForCausalLM.from_pretrained(folder).lm_head.weight


def quanto_by_hand(folder):
    from optimum.quanto import freeze, quantization_map, quantize, requantize
    from safetensors.torch import load_file, save_file

    model = _llama()
    quantize(model, weights="qint8")
    freeze(model)
    model.config.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "quantization_map.json").write_text(json.dumps(quantization_map(model)))

    def use():
        loaded, modules = _llama(), json.loads((folder / "quantization_map.json").read_text())
        requantize(loaded, load_file(folder / "model.safetensors"), modules)
        return loaded(IDS).logits

    return use


def hqq(folder):
    from hqq.core.quantize import BaseQuantizeConfig
    from hqq.models.hf.base import AutoHQQHFModel

    model, place = _llama(), {"compute_dtype": torch.float32, "device": "cpu"}
    model.config.architectures = ["LlamaForCausalLM"]
    AutoHQQHFModel.quantize_model(model, BaseQuantizeConfig(nbits=4, group_size=32), **place)
    AutoHQQHFModel.save_quantized(model, str(folder))
    return lambda: AutoHQQHFModel.from_quantized(str(folder), **place)(IDS).logits


def torchao(folder):
    from torchao.quantization import Int8WeightOnlyConfig

    with tempfile.TemporaryDirectory() as plain:
        _llama().save_pretrained(plain)
        settings = transformers.TorchAoConfig(Int8WeightOnlyConfig(version=2))
        transformers.AutoModelForCausalLM.from_pretrained(plain, quantization_config=settings).save_pretrained(folder)
    return lambda: transformers.AutoModelForCausalLM.from_pretrained(folder)(IDS).logits


def litgpt(folder):
    from litgpt import GPT, Config
    from litgpt.utils import save_config

    config = Config(n_layer=2, n_head=2, n_embd=32, padded_vocab_size=len(WORDS), block_size=16)
    _llama().config.save_pretrained(folder)
    save_config(config, folder)
    torch.save(GPT(config).state_dict(), folder / "lit_model.pth")

    def use():
        model = GPT(Config.from_file(folder / "model_config.yaml"))
        model.load_state_dict(torch.load(folder / "lit_model.pth"))
        return model(IDS)

    return use


def value_head(folder):
    from trl import AutoModelForCausalLMWithValueHead as Model

    model = Model.from_pretrained(_llama())
    model.save_pretrained(folder)
    return lambda: Model.from_pretrained(str(folder)).eval()(IDS)[2]


def _with_adapter():
    import adapters

    model = adapters.AutoAdapterModel.from_pretrained(_bert())
    model.add_adapter("task", "seq_bn", set_active=True)
    model.add_classification_head("task")
    return model


def adapter_hub_adapter(folder):
    import adapters

    model = _with_adapter()
    model.save_adapter(str(folder), "task")

    def use():
        loaded = adapters.AutoAdapterModel.from_pretrained(model.name_or_path)
        loaded.load_adapter(str(folder), set_active=True)
        return loaded.eval()(IDS).logits

    return use


def adapter_hub_model(folder):
    import adapters

    _with_adapter().save_pretrained(folder)
    return lambda: adapters.AutoAdapterModel.from_pretrained(folder)(IDS, head="task").logits


def gliner(folder):
    from gliner import GLiNER, GLiNERConfig

    config = GLiNERConfig(model_name=_bert(), hidden_size=16, max_width=2, max_len=32)
    GLiNER.from_config(config.to_dict()).save_pretrained(folder)
    return lambda: list(GLiNER.from_pretrained(str(folder)).model.state_dict().values())[-1]


def span_marker(folder):
    from span_marker import SpanMarkerModel

    SpanMarkerModel.from_pretrained(_bert(), labels=["O", "B-X", "I-X"], model_max_length=32).save_pretrained(folder)
    return lambda: SpanMarkerModel.from_pretrained(folder).classifier.weight


def flair(folder):
    from flair.data import Dictionary
    from flair.embeddings import TransformerWordEmbeddings
    from flair.models import SequenceTagger

    tags = Dictionary(add_unk=False)
    tags.add_item("X")
    folder.mkdir()
    SequenceTagger(TransformerWordEmbeddings(_bert()), tags, "ner", hidden_size=4).save(folder / "pytorch_model.bin")
    return lambda: SequenceTagger.load(folder / "pytorch_model.bin").linear.weight


def spacy(folder):
    import spacy

    pipeline = spacy.blank("en")
    pipeline.add_pipe("ner").add_label("X")
    pipeline.initialize()
    pipeline.to_disk(folder)
    return lambda: len(spacy.load(folder)("a b"))


def speechbrain(folder):
    from speechbrain.utils.checkpoints import Checkpointer
    from speechbrain.utils.epoch_loop import EpochCounter

    def parts():
        model = torch.nn.Linear(4, 4)
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters()), "counter": EpochCounter(2)}

    Checkpointer(folder, parts()).save_checkpoint(name="last")

    def use():
        Checkpointer(folder, loaded := parts()).recover_if_possible()
        return loaded["model"].weight

    return use


def onnx_export(folder):
    from optimum.onnxruntime import ORTModelForFeatureExtraction as Model

    Model.from_pretrained(base := _bert(), export=True).save_pretrained(folder)
    inputs = transformers.AutoTokenizer.from_pretrained(base)("a b", return_tensors="pt")
    return lambda: Model.from_pretrained(folder)(**inputs).last_hidden_state


def ctranslate2(folder):
    import ctranslate2

    ctranslate2.converters.TransformersConverter(_bert(), copy_files=["tokenizer.json"]).convert(str(folder))
    return lambda: numpy.array(ctranslate2.Encoder(str(folder)).forward_batch(IDS.tolist()).last_hidden_state)


def open_clip(folder):
    import open_clip
    from open_clip.push_to_hf_hub import save_for_hf

    config = {"embed_dim": 8, "vision_cfg": {"image_size": 8, "patch_size": 4, "width": 64, "layers": 1}}
    config["text_cfg"] = {"context_length": 4, "vocab_size": len(WORDS), "width": 8, "heads": 2, "layers": 1}
    model = open_clip.CLIP(**config)
    model.visual.image_mean = model.visual.image_std = (0.5, 0.5, 0.5)
    save_for_hf(model, _tokenizer(), config, folder, safe_serialization="both")
    return lambda: open_clip.create_model(f"local-dir:{folder}").eval().encode_text(IDS)


def timm(folder):
    import timm

    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), str(folder), safe_serialization="both")
    return lambda: timm.create_model(f"local-dir:{folder}", pretrained=True).eval()(torch.ones(1, 3, 32, 32))


def segmentation_models(folder):
    import segmentation_models_pytorch as smp

    smp.Unet("tu-test_resnet", encoder_weights=None, decoder_channels=[4] * 5).save_pretrained(folder)
    return lambda: smp.from_pretrained(str(folder)).eval()(torch.ones(1, 3, 32, 32))


def hub_mixin(folder):
    from huggingface_hub import PyTorchModelHubMixin

    class Tagger(torch.nn.Module, PyTorchModelHubMixin):
        """It passes the config of its encoder on, as many such models do."""

        def __init__(self, config):
            super().__init__()
            self.encoder = transformers.BertModel(transformers.BertConfig(**config))
            self.head = torch.nn.Linear(32, 2)

    config = json.loads(Path(_bert(transformers.BertForMaskedLM), "config.json").read_text())
    Tagger(config).save_pretrained(folder, config=config)
    _tokenizer().save_pretrained(folder)
    return lambda: Tagger.from_pretrained(folder).head.weight


def stable_baselines(folder):
    from stable_baselines3 import PPO

    folder.mkdir()
    PPO("MlpPolicy", "CartPole-v1").save(folder / "ppo.zip")
    shutil.unpack_archive(folder / "ppo.zip", folder / "ppo")  # huggingface_sb3 uploads both.
    (folder / "config.json").write_bytes((folder / "ppo/data").read_bytes())
    return lambda: PPO.load(folder / "ppo.zip").policy.action_net.weight


def keras(folder):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    keras.saving.save_model(keras.Sequential([keras.Input([4]), keras.layers.Dense(2)]), folder, zipped=False)
    return lambda: keras.saving.load_model(folder)(torch.ones(1, 4))
