"""A statement that fails costs only the names that it would have bound or changed. No framework is needed."""

import ast
import sys
from types import ModuleType

import pytest

from rayvive.tracing.failures import LostNameError
from rayvive.tracing.importing import Scope, fail_on_lost_names

HELPER = "from absent import WIDTH\nDEPTH = 3\nTABLE = {'size': 1}\ndef fill(x):\n    TABLE['size'] = x\n"


@pytest.fixture
def answer(monkeypatch):
    """What `answer()` gives in a module of that text, which may import `helper`."""

    monkeypatch.setitem(sys.modules, "ray", ModuleType("ray"))

    def run(text):
        for name, source in (("helper", HELPER), ("model", text)):
            monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
            Scope(module, f"{name}.py").run(ast.parse(source))
        with fail_on_lost_names():
            return module.answer()

    return run


@pytest.mark.parametrize(
    "text",
    [
        "import absent, math\nanswer = lambda: math.isqrt(9)",
        "import os.absent\nanswer = lambda: len(os.sep * 3)",
        "from helper import WIDTH, DEPTH\nanswer = lambda: DEPTH",
        "from helper import *\nanswer = lambda: DEPTH",
        "import math\nfrom math import isqrt\nfrom absent import *\nn = 9\nanswer = lambda: "
        "isqrt(math.ceil(n))",
        "import absent\nclass Env(absent.Env): pass\nabsent.train(Env)\nanswer = lambda: 3",
        "import absent\ndef answer(x: absent.Tensor = 3) -> absent.Tensor: return x",
        "import absent\nif True:\n    x = absent.x\n    y = 3\nanswer = lambda: y",
        "import absent\nclass A:\n    @absent.timed\n    def f(): pass\n    n = 3\nanswer = lambda: A.n",
        "import absent\nCONFIG = {'n': 3}\nabsent.run(CONFIG)\nanswer = lambda: CONFIG['n']",
        "import absent, sys\nsys.path.append(absent.ROOT)\nanswer = lambda: sys.version_info[0]",
        "try:\n    from absent import n\nexcept ImportError:\n    n = 3\nanswer = lambda: n",
        "n = 1\nfrom absent import n\nn = 3\nanswer = lambda: n",
    ],
)
def test_what_is_not_used_does_not_matter(answer, text):
    assert answer(text) == 3


@pytest.mark.parametrize(
    "text",
    [
        "from absent import KIND\nanswer = lambda: KIND == 'relu'",
        "from absent import KIND\nanswer = lambda: KIND is None",
        "from absent import max\nanswer = lambda: max(1, 2)",
        "from absent import *\nanswer = lambda: anything",
        "n = 1\nfrom absent import *\nanswer = lambda: n",
        "def f(): return 1\nfrom absent import *\nanswer = lambda: f()",
        "n = 1\nfrom absent import n\nanswer = lambda: n",
        "import absent\nn = 1\nif absent.LARGE:\n    n = 2\nanswer = lambda: n",
        "import absent\nsizes = []\nfor n in absent.SIZES:\n    sizes.append(n)\nanswer = lambda: sizes",
        "import absent\nsizes = {'n': 1}\nsizes.update(absent.SIZES)\nanswer = lambda: sizes",
        "import absent\nn = 1\ndef set_up():\n    global n\n    n = absent.n\nset_up()\nanswer = lambda: n",
        "import absent\nclass Net:\n    n = 1\nNet.n = absent.n\nanswer = lambda: Net.n",
        "import absent\nclass Net:\n    n = absent.n\nanswer = lambda: getattr(Net, 'n', 1)",
        "import absent, helper\nhelper.fill(absent.n)\nanswer = lambda: helper.TABLE",
        "import absent, helper\nfrom helper import TABLE as T\nT[1] = absent\nanswer = lambda: helper.TABLE",
        "import helper\nanswer = lambda: hasattr(helper, 'WIDTH')",
        "WIDTH = 1\nfrom helper import *\nanswer = lambda: WIDTH",
        "try:\n    from helper import WIDTH\nexcept Exception:\n    WIDTH = 1\nanswer = lambda: WIDTH",
        "import absent\ndef answer():\n    try:\n        return absent.n\n    except:\n        return 1",
    ],
)
def test_what_is_used_fails_with_the_first_cause(answer, text):
    with pytest.raises(LostNameError) as loss:
        answer(text)
    assert str(loss.value.cause) == "No module named 'absent'"


def test_nothing_runs_after_an_exit(answer):
    with pytest.raises(SystemExit):
        answer("import sys\nif True:\n    sys.exit(1)\nanswer = lambda: 3")


def test_the_fallback_for_a_name_of_rays_may_only_import(answer):
    text = "try:\n    from ray.absent import n\nexcept ImportError:\n    from helper import DEPTH as n\n"
    text += "    old = 1\n"
    assert answer(text + "answer = lambda: n") == 3
    with pytest.raises(LostNameError):
        answer(text + "answer = lambda: old")
