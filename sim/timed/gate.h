// activities.py splices this into a kernel, to hold one of its activities back and to see it move.
void gate(Stream<bool, 1> &GATE) {
  ROOM(GATE);
  if (ACTIVITY) {
    bool token[1] = {0};
    WRITE(GATE, token);
  }
}
