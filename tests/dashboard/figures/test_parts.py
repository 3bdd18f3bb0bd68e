import os
import subprocess
import sys

import plotly.graph_objects as go
import pytest

from dashboard.figures.parts import styled, to_json


def test_a_misspelt_attribute_of_the_data_fails():
    assert to_json(styled(go.Bar), hovertext=["a"]) == {"type": "bar", "hovertext": ["a"]}
    with pytest.raises(ValueError, match="no attribute 'hovertxt'"):
        to_json(styled(go.Bar), hovertxt=["a"])


@pytest.mark.parametrize("attribute", ["fillcolour", "line_widht"])
def test_a_misspelt_attribute_of_a_style_fails(attribute):
    with pytest.raises(ValueError, match="Invalid property"):
        styled(go.Scatter, **{attribute: 1})


@pytest.mark.slow
def test_a_process_that_draws_nothing_does_not_load_plotlys_classes():
    script = "import django, sys; django.setup(); import headroom.urls; print('plotly.basedatatypes' in sys.modules)"
    environment = os.environ | {"DJANGO_SETTINGS_MODULE": "tests.settings"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "False\n"
