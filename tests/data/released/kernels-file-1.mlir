"tile.kernel"() ({
  %0 = "tile.counter"() {count = 1} : () -> i32
  "tile.grid"(%0) {threads = 128} : (i32) -> ()
  %1 = "tile.input"() : () -> memref<1x8xf32> loc("custom_operator.py:9")
  %2 = "tile.output"() : () -> memref<1x4xf32> loc("custom_operator.py:12")
  %3 = "tile.output"() : () -> memref<1x4xf32> loc("custom_operator.py:12")
  %4 = "tile.counter"() {count = 4} : () -> i32
  "tile.each"(%4) ({
    %5 = "tile.number"() {value = "0"} : () -> i32
    %6 = "tile.load"(%1, %5, %4) : (memref<1x8xf32>, i32, i32) -> f32
    %7 = "tile.number"() {value = "0.5"} : () -> f32
    %8 = "tile.mul"(%6, %7) : (f32, f32) -> f32
    "tile.store"(%2, %5, %4, %8) : (memref<1x4xf32>, i32, i32, f32) -> ()
  }) : (i32) -> () loc("custom_operator.py:14")
  "tile.each"(%4) ({
    %9 = "tile.number"() {value = "0"} : () -> i32
    %10 = "tile.number"() {value = "4"} : () -> i32
    %11 = "tile.add"(%4, %10) : (i32, i32) -> i32
    %12 = "tile.load"(%1, %9, %11) : (memref<1x8xf32>, i32, i32) -> f32
    %13 = "tile.number"() {value = "0.5"} : () -> f32
    %14 = "tile.mul"(%12, %13) : (f32, f32) -> f32
    "tile.store"(%3, %9, %4, %14) : (memref<1x4xf32>, i32, i32, f32) -> ()
  }) : (i32) -> () loc("custom_operator.py:14")
}) {version = 1, name = "scaled_halves", op = "example::Halves", settings = [["gain", "0.5"]], tuned = []} : () -> () loc("custom_operator.py:9")
