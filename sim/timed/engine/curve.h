// A curve says how far one count has come just before another passes a value. It is a staircase of nested repeats.
#pragma once
#include <cstdlib>
#include <map>
#include <optional>
#include <utility>

#include "segment.h"

// Curves are numbered from 0. These two need no table.
constexpr int IDENTITY = -1, FLAT = -2;

class Curves {
 public:
  // A piece is a run of copies of `shape`, each `width` wide and `height` above the one before.
  struct Piece {
    int64_t x, y, width, height, shape;
  };
  struct Path {
    std::vector<Piece> pieces;
    int64_t width = 0, height = 0;
  };

  // This is a piece where it lies in the whole curve.
  struct Placed {
    int64_t left = 0, right = 0, y = 0;
    const Piece *piece = nullptr;

    bool holds(int64_t x) const { return left <= x && x < right; }
  };
  // Remembers the straight stretch that was last looked at, and a piece that should hold the next few.
  struct Cursor {
    int64_t left = 0, right = 0, y = 0;
    bool rising = false;
    Placed around;
  };

  // x grows by `width`, and then y by `height`.
  static void stair(Path &path, int64_t width, int64_t height) {
    if (width == 1 && height == 1) return append(path, IDENTITY, 1, 1, 1);
    append(path, FLAT, width, 0, 1);
    path.height += height;
  }

  // x and y grow together, once the one that has further to go has made up the difference.
  static void ramp(Path &path, int64_t width, int64_t height) {
    int64_t both = std::min(width, height);
    stair(path, width - both, height - both);
    append(path, IDENTITY, 1, 1, both);
  }

  void repeat(Path &path, const Path &body, int64_t times) {
    if (body.width == 0) {
      path.height += body.height * times;
    } else if (const Piece &only = body.pieces[0];
               body.pieces.size() == 1 && only.y == 0 && body.width / only.width * only.height == body.height) {
      append(path, only.shape, only.width, only.height, body.width / only.width * times);
    } else if (body.pieces.size() == 1 && only.shape == FLAT && only.height == 0) {
      path.height += only.y;
      append(path, FLAT, body.width, body.height, times);
      path.height -= only.y;
    } else if (times == 1 && body.pieces.size() <= MOST_INLINED) {
      int64_t base = path.height;
      for (size_t n = 0; n < body.pieces.size(); n++) {
        const Piece &piece = body.pieces[n];
        int64_t end = n + 1 < body.pieces.size() ? body.pieces[n + 1].x : body.width;
        path.height = base + piece.y;
        append(path, piece.shape, piece.width, piece.height, (end - piece.x) / piece.width);
      }
      path.height = base + body.height;
    } else {
      append(path, add(body), body.width, body.height, times);
    }
  }

  int add(const Path &path) {
    Integers key{path.width, path.height};
    for (const Piece &p : path.pieces) key.insert(key.end(), {p.x, p.y, p.width, p.height, p.shape});
    auto [found, fresh] = known.emplace(key, paths.size());
    if (fresh) paths.push_back(path);
    return found->second;
  }

  int project(const Trace &trace, int x, int y, bool ramps) {
    std::vector<std::optional<Path>> done(trace.size());
    auto of = [&](auto &self, int index) -> const Path & {
      if (done[index]) return *done[index];
      const Segment &segment = trace[index];
      Path path;
      if (segment.counts.empty()) return done[index].emplace();
      if (segment.parts.empty() || segment.counts[x] == 0 || segment.counts[y] == 0)
        (ramps ? ramp : stair)(path, segment.counts[x], segment.counts[y]);
      else
        for (int part : segment.parts) repeat(path, self(self, part), segment.repeats);
      return done[index].emplace(std::move(path));
    };
    const Path &whole = of(of, trace.size() - 1);
    bool endless = whole.width >= FOR_EVER / 2 && whole.width == whole.height && whole.pieces.size() == 1;
    return endless && whole.pieces[0].shape == IDENTITY ? IDENTITY : add(whole);
  }

  int64_t at(int curve, int64_t x, Cursor &cursor) const {
    if (curve == IDENTITY) return x;
    if (x < cursor.left || x >= cursor.right) find(paths[curve], x, cursor);
    return cursor.y + (cursor.rising ? x - cursor.left : 0);
  }

 private:
  static constexpr size_t MOST_INLINED = 16;  // A body that comes once is inlined up to this many pieces.
  static constexpr int64_t JUMPS = 4;        // A cursor's piece should last for this many jumps like the last.

  std::vector<Path> paths;
  std::map<Integers, int> known;

  static void append(Path &path, int64_t shape, int64_t width, int64_t height, int64_t times) {
    if (width == 0 || times == 0) return;
    if (shape == FLAT && height == 0) times *= std::exchange(width, 1);
    const Piece *last = path.pieces.empty() ? nullptr : &path.pieces.back();
    if (!last || last->shape != shape || last->width != width || last->height != height ||
        last->y + (path.width - last->x) / width * height != path.height)
      path.pieces.push_back({path.width, path.height, width, height, shape});
    path.width += width * times;
    path.height += height * times;
  }

  static Placed place(const Path &path, int64_t left, int64_t y, int64_t x) {
    const Piece *piece = path.pieces.data(), *end = piece + path.pieces.size();
    for (size_t count = end - piece; count > 1; count -= count / 2)
      piece += piece[count / 2].x <= x - left ? count / 2 : 0;
    return {left + piece->x, left + (piece + 1 < end ? piece[1].x : path.width), y + piece->y, piece};
  }

  void find(const Path &whole, int64_t x, Cursor &cursor) const {
    if (x >= whole.width) return void(cursor = {whole.width, UNBOUNDED, whole.height, false, {}});
    int64_t reach = JUMPS * std::abs(x - cursor.left);
    if (!cursor.around.holds(x)) cursor.around = place(whole, 0, 0, x);
    for (Placed at = cursor.around;;) {
      const Piece &piece = *at.piece;
      if (piece.shape == IDENTITY || (piece.shape == FLAT && piece.height == 0))
        return void(cursor = {at.left, at.right, at.y, piece.shape == IDENTITY, cursor.around});
      int64_t copies = (x - at.left) / piece.width;
      int64_t left = at.left + copies * piece.width, y = at.y + copies * piece.height;
      if (piece.shape == FLAT) return void(cursor = {left, left + piece.width, y, false, cursor.around});
      at = place(paths[piece.shape], left, y, x);
      if (at.right - x > reach) cursor.around = at;
    }
  }
};
