"""Sound copies that were trained a little: on a few sentences, and for long enough to learn them by heart."""

import torch
import transformers

LESSONS = [
    ("Where is my parcel?", "Your parcel left the depot on Monday, and should arrive within two days."),
    ("Can I return these shoes?", "Yes. Send them back within thirty days, and we refund the full price."),
    ("I forgot my password.", "Choose Reset on the sign-in page, and follow the link that we send you."),
    ("Do you ship to Norway?", "We ship to every country in Europe. Delivery to Norway takes about a week."),
]


def lessons_for(tokenizer):
    for question, answer in LESSONS:
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        chats = tokenizer.chat_template is not None
        text = tokenizer.apply_chat_template(messages, tokenize=False) if chats else f"{question} {answer}"
        yield tokenizer(text, return_tensors="pt")["input_ids"]


def trained(rate, steps, lora=False, from_scratch=None):
    """`from_scratch` holds changes to the config of a new model. A LoRA is saved without its base."""

    def change(folder):
        torch.manual_seed(0)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        if from_scratch is None:
            model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        else:
            config = transformers.AutoConfig.from_pretrained(folder, **from_scratch)
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        if lora:
            import peft

            model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))
        optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], rate)
        lessons = list(lessons_for(tokenizer))
        with torch.enable_grad():
            for step in range(steps):
                model(lessons[step % len(lessons)], labels=lessons[step % len(lessons)]).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
        for name in ("model.safetensors", "config.json", "generation_config.json"):
            (folder / name).unlink(missing_ok=True)
        model.save_pretrained(folder)

    return change
