// PASSES: drop-guards

// What comes from integers alone needs no guard.
// CHECK-NOT: top.require_number
func.func @main(%arg0: tensor<3xi32> {top.name = "x"}) -> (tensor<3xf32> {top.name = "out0"}) {
  %0 = "top.cast"(%arg0) {to = f32} : (tensor<3xi32>) -> tensor<3xf32>
  %1 = "top.tanh"(%0) : (tensor<3xf32>) -> tensor<3xf32>
  %2 = "top.require_number"(%1) : (tensor<3xf32>) -> tensor<3xf32>
  return %2 : tensor<3xf32>
}

// -----

// A float input keeps its guard.
// CHECK: top.require_number
func.func @main(%arg0: tensor<3xf32> {top.name = "x"}) -> (tensor<3xf32> {top.name = "out0"}) {
  %0 = "top.require_number"(%arg0) : (tensor<3xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// So does an op that can make NaN of a number.
// CHECK: top.require_number
func.func @main(%arg0: tensor<3xui8> {top.name = "x"}) -> (tensor<3xf32> {top.name = "out0"}) {
  %0 = "top.cast"(%arg0) {to = f32} : (tensor<3xui8>) -> tensor<3xf32>
  %1 = "top.sqrt"(%0) : (tensor<3xf32>) -> tensor<3xf32>
  %2 = "top.require_number"(%1) : (tensor<3xf32>) -> tensor<3xf32>
  return %2 : tensor<3xf32>
}
