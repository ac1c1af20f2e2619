"""An agent whose system prompt changes at every turn, as it does when it tells the time.

Usage: changing_agent.py TURNS
"""

import json
import os
import sys
import urllib.request


def main(turns: int) -> None:
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    history = [{"role": "user", "content": sys.stdin.read()}]
    for turn in range(turns):
        system = {"role": "system", "content": f"This is turn {turn}."}
        body = json.dumps({"model": os.environ["ROLLCAGE_MODEL"], "messages": [system, *history]})
        with urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)) as response:
            history.append(json.load(response)["choices"][0]["message"])
        history.append({"role": "user", "content": f"Go on, {turn}."})


if __name__ == "__main__":
    main(int(sys.argv[1]))
