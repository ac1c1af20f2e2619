"""The usual providers and local servers: their addresses, dialects and key variables."""

from typing import ClassVar
from urllib.parse import urlsplit

from rollcage.builtins.providers.http import HttpProvider
from rollcage.builtins.providers.settings import HttpSettings


class Anthropic(HttpProvider):
    base_url = "https://api.anthropic.com"
    key_variables = ("ANTHROPIC_API_KEY",)
    dialect = "anthropic"


class Cerebras(HttpProvider):
    base_url = "https://api.cerebras.ai/v1"
    key_variables = ("CEREBRAS_API_KEY",)


class DeepSeek(HttpProvider):
    base_url = "https://api.deepseek.com"
    key_variables = ("DEEPSEEK_API_KEY",)


class Fireworks(HttpProvider):
    base_url = "https://api.fireworks.ai/inference/v1"
    key_variables = ("FIREWORKS_API_KEY",)


class Google(HttpProvider):
    base_url = "https://generativelanguage.googleapis.com/v1beta/openai"
    key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")


class Groq(HttpProvider):
    base_url = "https://api.groq.com/openai/v1"
    key_variables = ("GROQ_API_KEY",)


class Mistral(HttpProvider):
    base_url = "https://api.mistral.ai/v1"
    key_variables = ("MISTRAL_API_KEY",)
    renamed: ClassVar = {"seed": "random_seed"}


class OpenAi(HttpProvider):
    base_url = "https://api.openai.com/v1"
    key_variables = ("OPENAI_API_KEY",)
    dialect = "responses"
    renamed: ClassVar = {"max_tokens": "max_completion_tokens"}


class OpenRouter(HttpProvider):
    base_url = "https://openrouter.ai/api/v1"
    key_variables = ("OPENROUTER_API_KEY",)


class Together(HttpProvider):
    base_url = "https://api.together.xyz/v1"
    key_variables = ("TOGETHER_API_KEY",)


class Xai(HttpProvider):
    base_url = "https://api.x.ai/v1"
    key_variables = ("XAI_API_KEY",)


class _SelfHosted(HttpProvider):
    key_required = False
    stream = False  # cheaper to read, and no proxy is in the way


class LlamaCpp(_SelfHosted):
    base_url = "http://localhost:8080/v1"
    key_variables = ("LLAMA_API_KEY",)


class LmStudio(_SelfHosted):
    base_url = "http://localhost:1234/v1"
    key_variables = ("LM_API_TOKEN",)


class Ollama(_SelfHosted):
    base_url = "http://localhost:11434/v1"
    key_variables = ("OLLAMA_API_KEY",)


class SgLang(_SelfHosted):
    base_url = "http://localhost:30000/v1"
    key_variables = ("SGLANG_API_KEY",)


class Vllm(_SelfHosted):
    base_url = "http://localhost:8000/v1"
    key_variables = ("VLLM_API_KEY",)


class AnyServer(_SelfHosted):
    """A provider's key goes only to that provider's own address, unless the user names the variable."""

    def __init__(self, config: HttpSettings) -> None:
        origin = urlsplit(config.base_url or "")[:2]
        for preset in HttpProvider.__subclasses__():
            if preset.base_url and urlsplit(preset.base_url)[:2] == origin:
                vars(self).update(key_variables=preset.key_variables, renamed=preset.renamed, stream=preset.stream)
        super().__init__(config)
