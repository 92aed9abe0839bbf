"""URLs of the public data sets. They belong to their authors, whom docs/data.md credits."""

from typing import NamedTuple


class Source(NamedTuple):
    url: str
    sha256: str
    labels: int | None = None  # a count as in MEKA; a PROBEN1 file has its own


_RAW = "https://raw.githubusercontent.com"
_MEDIA = "https://media.githubusercontent.com/media"
_MULAN = f"{_RAW}/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a"
_BOOMER = f"{_MEDIA}/mrapp-ke/Boomer-Datasets/f7e13d57a83f95c00098252641d69f78a8d0c204"
_MLALDDS = f"{_RAW}/rahimianreza/MLALDDS/5495c5c303e8cb177f5b6fc41f6be2b7c5626c5a"
_PRE_ORDER = f"{_RAW}/hxtruong6/pre-order-for-mlc/697259b0824fb89461686eb847e3440a5205640c"
_PROBEN1 = f"{_RAW}/jeffheaton/proben1/1c63a400c5811fdd924510e08ccdba631d118c96"

# In the order of each paper's tables.
MULTILABEL = {
    "emotions": Source(
        f"{_MULAN}/data/multi-label/emotions/emotions.arff",
        "6f2f790047073d1293ac0872c0d55f2dc98b6177802fc96c6b66b309dfee1e4b",
        -6,
    ),
    "scene": Source(
        f"{_MULAN}/data/multi-label/scene/scene.arff",
        "5905548975b69b639ab31a295f7bf1ab7379a3f016450012722d28f660f4b143",
        -6,
    ),
    "yeast": Source(
        f"{_MULAN}/data/multi-label/yeast/yeast.arff",
        "55c07a3b6ff885ae338fb6987a1d57f55572b29809922c2822c4885c61230dd7",
        -14,
    ),
    "stackex_chemistry": Source(
        f"{_BOOMER}/stackex-chemistry.arff",
        "5846e7b9875919d1d2ead399b4dcaacbb302bde550348c7522025c44d779d7f2",
        -175,
    ),
    "stackex_chess": Source(
        f"{_BOOMER}/stackex-chess.arff",
        "20749465847aad2771740b1fc636cfa91315c6b2d4e24c33193dbf5beb39a3f6",
        -227,
    ),
    "stackex_cooking": Source(
        f"{_BOOMER}/stackex-cooking.arff",
        "79c1fa83daccff3d5f32673babbf37e5ce313bfa0d77dc5e7a17f5aebb3894df",
        -400,
    ),
    "stackex_cs": Source(
        f"{_BOOMER}/stackex-cs.arff",
        "aefcfadd2dd5ca6112093d2356ff22f2cc0eb490c1783f152efd4d223123bd53",
        -274,
    ),
    "GnegativePseAAC": Source(
        f"{_MLALDDS}/datasets/GnegativePseAAC.arff",
        "83d6f066e70c6fa32aabb3077b8fe95007bfbba977ed39373f544fc79c2e9f8a",
        8,
    ),
    "GpositivePseAAC": Source(
        f"{_PRE_ORDER}/data/GpositivePseAAC.arff",
        "cb223d960bb04595de34fa98ba994a792d19b69f54d3deb9c1b6fcc731a1939a",
        -4,
    ),
    "VirusPseAAC": Source(
        f"{_PRE_ORDER}/data/VirusPseAAC.arff",
        "53aaf87085574763040913af7e9f833ecd1f2689d7cf3d2a2e0438f87c59d34d",
        -6,
    ),
}
PROBEN1 = {
    "cancer1": Source(
        f"{_PROBEN1}/cancer/cancer1.dt",
        "5b52fa97d1db5af5f4b31563ae19c536abb500f36012623b61ec1ec149d634c9",
    ),
    "card1": Source(
        f"{_PROBEN1}/card/card1.dt",
        "8f40ae157636053793e5ff0b4534ef177a8e46facbb23f6671a5ca0a4911dfb3",
    ),
    "diabetes1": Source(
        f"{_PROBEN1}/diabetes/diabetes1.dt",
        "861ce702681972348e0b9337485fb5c08f66616ed8eb50423498f817dd32ea1e",
    ),
    "gene1": Source(
        f"{_PROBEN1}/gene/gene1.dt",
        "02fd78c25ece0908b93246e4292ef18d13b7f11bd5f35e358a33da3be2a46273",
    ),
    "glass1": Source(
        f"{_PROBEN1}/glass/glass1.dt",
        "9d6181819d162c766e2924012c9654d154b45af97690286635e25d3cb75ccc88",
    ),
    "heart1": Source(
        f"{_PROBEN1}/heart/heart1.dt",
        "99d1d2069241709ca3371a341539f920086f0c8ae55683153c5d71714e802c62",
    ),
    "heartc1": Source(
        f"{_PROBEN1}/heart/heartc1.dt",
        "f43c54fce87934a777a51035d4ea7f4b4ae460d9599362c34f0e23787536b8d5",
    ),
    "horse1": Source(
        f"{_PROBEN1}/horse/horse1.dt",
        "7d81df6dac069f50f1458b04e441c58d15702e545111e55e9b782296600e3470",
    ),
    "thyroid1": Source(
        f"{_PROBEN1}/thyroid/thyroid1.dt",
        "9bb69756a08b96d8ca51823ee8ad53379b702ab5bdc21b43f44af80e68f82e97",
    ),
}
SOURCES = MULTILABEL | PROBEN1
