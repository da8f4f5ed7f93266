from .datasets import Dataset as Dataset
from .datasets import Matrix as Matrix
from .datasets import load_dataset as load_dataset
from .datasets import load_matrix as load_matrix
from .paths import list_input_files as list_input_files
from .sites import Sites as Sites
from .sites import load_sites as load_sites
from .symbols import Symbols as Symbols
from .symbols import load_symbols as load_symbols
from .tokenizer import Documents as Documents
from .tokenizer import load_documents as load_documents

__all__: list[str]
