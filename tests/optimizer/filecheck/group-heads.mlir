// PASSES: group-heads

// Keys of an open length are read where they are, and a bias for each head is split alike.
// CHECK-NOT: top.broadcast
// CHECK: top.attention{{.*}}tensor<2x3x2x?xf32>) -> tensor<1x2x3x2x4xf32>
func.func @main(%arg0: tensor<1x6x2x4xf32> {top.name = "q"}, %arg1: tensor<1x2x1x?x4xf32> {top.name = "k"}, %arg2: tensor<1x2x1x?x4xf32> {top.name = "v"}, %arg3: tensor<6x2x?xf32> {top.name = "b"}) -> (tensor<1x6x2x4xf32> {top.name = "out0"}) attributes {top.shapes = "((1, 6, 2, 4), (1, 2, 1, n, 4), (1, 2, 1, n, 4), (6, 2, n))", top.symbols = "[[\22n\22, 1, 64, 5, []]]"} {
  %0 = "top.broadcast"(%arg1) {to = "(1, 2, 3, n, 4)"} : (tensor<1x2x1x?x4xf32>) -> tensor<1x2x3x?x4xf32>
  %1 = "top.reshape"(%0) {to = "(1, 6, n, 4)"} : (tensor<1x2x3x?x4xf32>) -> tensor<1x6x?x4xf32>
  %2 = "top.transpose"(%1) {perm = array<i64: 0, 1, 3, 2>} : (tensor<1x6x?x4xf32>) -> tensor<1x6x4x?xf32>
  %3 = "top.broadcast"(%arg2) {to = "(1, 2, 3, n, 4)"} : (tensor<1x2x1x?x4xf32>) -> tensor<1x2x3x?x4xf32>
  %4 = "top.reshape"(%3) {to = "(1, 6, n, 4)"} : (tensor<1x2x3x?x4xf32>) -> tensor<1x6x?x4xf32>
  %5 = "top.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %6 = "top.attention"(%arg0, %2, %4, %5, %arg3) {fill = 0.000000e+00 : f64, guarded = false, scale = 5.000000e-01 : f64} : (tensor<1x6x2x4xf32>, tensor<1x6x4x?xf32>, tensor<1x6x?x4xf32>, tensor<i1>, tensor<6x2x?xf32>) -> tensor<1x6x2x4xf32>
  return %6 : tensor<1x6x2x4xf32>
}

// -----

// A fixed number of keys stays as it is.
// CHECK: top.broadcast
// CHECK: top.attention{{.*}} -> tensor<1x6x2x4xf32>
func.func @main(%arg0: tensor<1x6x2x4xf32> {top.name = "q"}, %arg1: tensor<1x2x1x5x4xf32> {top.name = "k"}, %arg2: tensor<1x2x1x5x4xf32> {top.name = "v"}, %arg3: tensor<6x2x5xf32> {top.name = "b"}) -> (tensor<1x6x2x4xf32> {top.name = "out0"}) {
  %0 = "top.broadcast"(%arg1) {to = array<i64: 1, 2, 3, 5, 4>} : (tensor<1x2x1x5x4xf32>) -> tensor<1x2x3x5x4xf32>
  %1 = "top.reshape"(%0) {to = array<i64: 1, 6, 5, 4>} : (tensor<1x2x3x5x4xf32>) -> tensor<1x6x5x4xf32>
  %2 = "top.transpose"(%1) {perm = array<i64: 0, 1, 3, 2>} : (tensor<1x6x5x4xf32>) -> tensor<1x6x4x5xf32>
  %3 = "top.broadcast"(%arg2) {to = array<i64: 1, 2, 3, 5, 4>} : (tensor<1x2x1x5x4xf32>) -> tensor<1x2x3x5x4xf32>
  %4 = "top.reshape"(%3) {to = array<i64: 1, 6, 5, 4>} : (tensor<1x2x3x5x4xf32>) -> tensor<1x6x5x4xf32>
  %5 = "top.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %6 = "top.attention"(%arg0, %2, %4, %5, %arg3) {fill = 0.000000e+00 : f64, guarded = false, scale = 5.000000e-01 : f64} : (tensor<1x6x2x4xf32>, tensor<1x6x4x5xf32>, tensor<1x6x5x4xf32>, tensor<i1>, tensor<6x2x5xf32>) -> tensor<1x6x2x4xf32>
  return %6 : tensor<1x6x2x4xf32>
}
