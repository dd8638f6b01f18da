"""The problems that ship with the engine; installed as `engine_problems`."""
