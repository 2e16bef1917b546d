"""A backend in one file: it answers with the last word that it was told."""

from touchstone_eval.backends.model import Answer, Model
from touchstone_eval.backends.record import Backend


class Parrot(Model):
    identity = "parrot"
    batches = []

    def answer(self, prompts):
        self.batches.append(len(prompts))
        for index, prompt in enumerate(prompts):
            question = prompt.question
            yield {index: Answer(question.messages[-1]["content"].split()[-1], len(question.shots), False)}


PARROT = Backend("parrot", lambda source, settings, logs: Parrot(source, settings, "none"), local=False)
