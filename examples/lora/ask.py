"""Put a question to a fine-tuned model, and to the model that it began as.

usage: python ask.py ADAPTER-FOLDER QUESTION
"""

import sys
from typing import Any

from finetune import prompt_for
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer


def answer(model: Any, tokenizer: Any, question: str) -> str:
    prompt = tokenizer(prompt_for(question), return_tensors="pt")
    tokens = model.generate(**prompt, max_new_tokens=20, pad_token_id=tokenizer.eos_token_id)
    reply = tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
    return str(reply).strip().partition("\n")[0]


def main() -> None:
    folder, question = sys.argv[1:]
    model = AutoPeftModelForCausalLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(model.active_peft_config.base_model_name_or_path)
    with model.disable_adapter():
        print("before:", answer(model, tokenizer, question))
    print("after: ", answer(model, tokenizer, question))


if __name__ == "__main__":
    main()
