"""Regression cases: the model, its file format, making one from a run, and folders of them."""

from spanreplay.cases.case import Case as Case
from spanreplay.cases.case import Change as Change
from spanreplay.cases.case import Expectations as Expectations
from spanreplay.cases.files import SUFFIXES as SUFFIXES
from spanreplay.cases.files import CaseFile as CaseFile
from spanreplay.cases.files import case_text as case_text
from spanreplay.cases.files import expectations_from as expectations_from
from spanreplay.cases.files import file_name as file_name
from spanreplay.cases.making import as_case as as_case
from spanreplay.cases.making import as_file as as_file
from spanreplay.cases.making import stored_case as stored_case
from spanreplay.cases.saving import CaseFolder as CaseFolder
from spanreplay.cases.saving import Saved as Saved
from spanreplay.cases.saving import pin_source as pin_source
from spanreplay.cases.yaml_text import CaseError as CaseError
