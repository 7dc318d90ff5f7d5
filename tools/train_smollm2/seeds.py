"""Model-written openings of user turns. A script is fixed text with holes that the target fills."""

# ruff: noqa: SIM905 (the formatter would give each word of a list its own line)

import random
import re
from collections.abc import Iterable
from typing import NamedTuple


class Hole(NamedTuple):
    """Ends before the stop token or a token that contains `until`, or after `limit` tokens."""

    until: str
    limit: int
    temperature: float = 1.0
    answer: bool = False


STOP = "<|im_end|>"
REST = Hole(STOP, 100)
LINE = Hole("\n", 40)
SENTENCE = Hole(".", 36)
QUESTION = Hole("?", 80)
SIGNATURE = Hole("\n", 28, 0.8)
DOCSTRING = Hole('"""', 90, 0.9)
Script = list[str | Hole]

THINGS = (
    "apples books cookies marbles pencils tickets eggs shirts cars cups flowers stickers boxes chairs dogs coins "
    "pizzas bottles toys cards miles hours pages dollars students trees cakes fish bags candles oranges shoes"
).split()
PEOPLE = (
    "John Mary Tom Sarah James Emily Mark Lisa Ben Anna Carlos Maria Tim Jenny Raj Mei Omar Julia Sam Kate Alex "
    "Nina Paul Grace Leo Hannah Greg Tina Victor Amy Dan Rosa Kevin Molly Frank Olivia Jake Priya Bob Carla"
).split()
PLACES = "store school farm bakery company library restaurant factory team class garden family train zoo hotel".split()
DEEDS = "has|buys|sells|earns|makes|bought|needs|had|spends|collects|wants to buy|gives away|orders|uses".split("|")
VERBS = "count find is get sum sort remove check max min make add filter reverse has split merge next compare".split()
NOUNS = (
    "list string words digits numbers primes even odd vowels pairs elements chars palindrome duplicates product "
    "factors median binary sorted unique positive length prefix matrix triangle fib square array range brackets"
).split()
LANGUAGES = "Python Python Python Python Python JavaScript C++ Java SQL".split()
CHAT = (
    "Write a|Write a short story about {w}|Write a poem about {w}|Write an email to {n} about|Write a blog post on {w}|"
    "Draft a|Compose a|Create a|Describe|Describe the {w}|Explain|Explain how {w}|"
    "Explain the difference between {w} and|"
    "What is {w}|What are the|What are some {w}|What|How do I|How does {w}|How can|Why is {w}|Why|Which|Who|If|Can you|"
    "Could you help me with {w}|I am|I need|I have a|I'm planning|My {w}|Imagine you are|Pretend to be a|Act as a|"
    "You are a|Suppose|Give me {k} tips for|List {k}|Suggest|Compare {w} and|Discuss the|Summarize the following:|"
    "Rewrite this sentence:|Edit the following paragraph:|Extract the|Analyze the|Provide|Please|Tell me about {n}|"
    "Given the|In the context of {w},|{n}|{n} is|The {w}|Consider a|Help me|Here is a"
).split("|")


class Seeds:
    """Draws scripts: 30% maths, 30% code, 40% chat. Topics and half the names come from the vocabulary."""

    def __init__(self, vocabulary: Iterable[str], seed: int) -> None:
        words = list(vocabulary)
        self.topics = [word.strip() for word in words if re.fullmatch(" [a-z]{5,}", word)]
        capitalized = [word.strip() for word in words if re.fullmatch(" [A-Z][a-z]{2,6}", word)]
        self.names = capitalized + PEOPLE * (len(capitalized) // len(PEOPLE))
        self.random = random.Random(seed)

    def user_turn(self) -> Script:
        return self.random.choices([self._maths, self._code, self._chat], [3, 3, 4])[0]()

    def answer(self) -> Hole:
        temperature = 0.7 if self.random.random() < 0.12 else 0.0
        return Hole(STOP, self.random.randint(128, 256), temperature, answer=True)

    def _maths(self) -> Script:
        pick = self.random.choice
        name, thing = pick(self.names), pick(THINGS)
        number = self.random.randint(2, 20) * pick([1, 1, 1, 2, 5, 10])
        fact = f"{name} {pick(DEEDS)} {number}"
        story = [fact, f"{fact} {thing}", f"A {pick(PLACES)} {pick(DEEDS)} {number}", f"There are {number} {thing}"]
        story += [f"{name} and {pick(self.names)} each", f"{name} pays ${number} for", f"Every day, {name}"]
        more: list[Script] = [[], [SENTENCE, "."], [SENTENCE, ".", SENTENCE, "."]]
        ask = [" How many", " How much", " How many", " What is the total", " If"]
        problem: Script = [pick(story), SENTENCE, ".", *pick(more), pick(ask), LINE._replace(until="?"), "?"]
        if self.random.random() < 0.3:
            problem = [pick([*story, "Solve for x:", "Find the", "What is the probability"]), QUESTION, "?"]
        steps = ["", "", " Show your work.", "\nLet's think step by step.", "\nPlease reason step by step."]
        steps += ["\nReason step by step and give the final answer in \\boxed{}."] * 3
        return [*problem, pick(steps)]

    def _code(self) -> Script:
        pick = self.random.choice
        if self.random.random() < 0.35:
            task = pick(["function that", "function to", "program that", f"function about {pick(NOUNS)} that"])
            return [f"{pick(['Write', 'Create', 'Implement'])} a {pick(LANGUAGES)} {task}", REST]
        ask = pick(
            [
                "Complete the following function:",
                "Implement this function so that it passes the tests:",
                "Write a solution to this problem:",
                "Solve the following problem and make sure the tests pass:",
            ]
        )
        name = "_".join([pick(VERBS), *self.random.sample(NOUNS, pick([1, 1, 2]))])
        head = pick(["", "\n", "\n\n", "from typing import List\n\n\n"])
        lead = pick([" Given", " Return", "\n    Given a", "\n    You are given", " Write a function that", "\n   "])
        example = pick([f"\n    >>> {name}(", f"\n    For example:\n    {name}(", f"\n    Examples:\n    {name}("])
        docstring: Script = [f'\n    """{lead}', LINE, example, DOCSTRING._replace(limit=60)]
        if self.random.random() < 0.3:
            docstring = [f'\n    """{lead}', DOCSTRING]
        return [f"{ask}\n```python\n{head}def {name}(", SIGNATURE, *docstring, ' """\n\n```']

    def _chat(self) -> Script:
        pick = self.random.choice
        if self.random.random() < 0.15:
            return [REST]
        return [pick(CHAT).format(w=pick(self.topics), n=pick(self.names), k=self.random.randint(3, 10)), REST]
