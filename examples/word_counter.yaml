# Describes word_counter.py to the mesh: reachctl register -f examples/word_counter.yaml
name: word_counter
version: 1.0.0
endpoint: http://127.0.0.1:9011/count
capabilities:
  - name: count_words
    description: Count the words in a piece of text
    examples: ["how long is this essay?", "统计这段英文有多少个词"]
    tags: [text]
    effects: read_only
    input_schema:  # the sidecar refuses other payloads, so the agent need not check
      type: object
      properties:
        text: {type: string}
      required: [text]
