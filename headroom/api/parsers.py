from rest_framework import parsers


class JSONParser(parsers.JSONParser):
    strict = False  # NaN reaches its field, whose error can name it.
