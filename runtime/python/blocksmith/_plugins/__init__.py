"""The plug-ins for vLLM and SGLang. Only vllm.py and sglang.py know an engine."""
